"""Operations that give identical results on the CPU and the GPU, using the fastest instructions of each.

Division and the square root must round identically, or the two would break ties differently. The GPU's built-in
forms branch to handle extreme operands, and no load is issued until the branch resolves. These forms perform the
same steps without the branch: the hardware's estimate, refined by fused multiply-adds.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import float32, types

from unglint.kernels.jit import define_intrinsic

_FLOAT = ir.FloatType()


def _targets_gpu(builder: Any) -> bool:
    return bool(builder.module.triple.startswith("nvptx"))


def _emit_ptx(builder: Any, instruction: str, *args: Any) -> Any:
    operands = ", ".join(f"${index}" for index in range(1 + len(args)))
    asm_type = ir.FunctionType(_FLOAT, [_FLOAT] * len(args))
    return builder.asm(asm_type, f"{instruction}.f32 {operands};", "=f" + ",f" * len(args), args, side_effect=False)


def _define_selection(value_type: Any, comparison: str, instruction: str) -> tuple[Any, Callable[..., Any]]:
    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if value_type == float32 and _targets_gpu(builder):
            return _emit_ptx(builder, instruction, *args)
        if isinstance(value_type, types.Float):
            return builder.select(builder.fcmp_ordered(comparison, *args), *args)
        compare_integers = builder.icmp_signed if value_type.signed else builder.icmp_unsigned
        return builder.select(compare_integers(comparison, *args), *args)

    return value_type(value_type, value_type), generate_ir


@define_intrinsic
def select_min(typing_context: Any, a: Any, b: Any) -> Any:
    """Return the smaller operand: `b` if `a` is NaN, and either operand if `b` is NaN."""
    return _define_selection(types.unliteral(typing_context.unify_types(a, b)), "<", "min")


@define_intrinsic
def select_max(typing_context: Any, a: Any, b: Any) -> Any:
    """Return the larger operand: `b` if `a` is NaN, and either operand if `b` is NaN."""
    return _define_selection(types.unliteral(typing_context.unify_types(a, b)), ">", "max")


@define_intrinsic
def divide_rounded(_: Any, numerator: Any, denominator: Any) -> Any:
    """Divide two float32 values. 0 / 0 is NaN.

    The result is correctly rounded for operands and results of magnitude 1e-30 to 1e30, and for a zero numerator.
    """

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if not _targets_gpu(builder):
            return builder.fdiv(*args)
        emit = partial(_emit_ptx, builder)
        approximate_inverse = emit("rcp.approx.ftz", args[1])
        negated_denominator = emit("neg", args[1])
        inverse_error = emit("fma.rn", negated_denominator, approximate_inverse, _FLOAT(1))
        inverse = emit("fma.rn", approximate_inverse, inverse_error, approximate_inverse)
        estimate = emit("mul.rn", args[0], inverse)
        return emit("fma.rn", inverse, emit("fma.rn", negated_denominator, estimate, args[0]), estimate)

    return float32(float32, float32), generate_ir


@define_intrinsic
def compute_sqrt(_: Any, value: Any) -> Any:
    """Return the square root, correctly rounded for 0 and from 1e-30 upwards. Infinity may give NaN."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if not _targets_gpu(builder):
            return builder.call(builder.module.declare_intrinsic("llvm.sqrt", [_FLOAT]), args)
        emit = partial(_emit_ptx, builder)
        inverse = emit("rsqrt.approx.ftz", emit("max", args[0], _FLOAT(2.0**-126)))
        estimate = emit("mul.rn", args[0], inverse)
        half_inverse = emit("mul.rn", inverse, _FLOAT(0.5))
        return emit("fma.rn", emit("fma.rn", emit("neg", estimate), estimate, args[0]), half_inverse, estimate)

    return float32(float32), generate_ir
