"""Intrinsics with which a kernel reads and writes device memory by address."""

from typing import Any

import numba
from llvmlite import ir
from numba import types

from unglint.kernels.jit import define_intrinsic

LANE_COUNT = 4
"""Values that a thread reads or writes per access: 16 bytes of float32, the widest access that a GPU has."""
_GLOBAL_ADDRESS_SPACE = 1


def _build_global_pointer(builder: Any, address: Any, element_type: Any) -> Any:
    return builder.inttoptr(address, ir.PointerType(element_type, _GLOBAL_ADDRESS_SPACE))


@define_intrinsic
def cast_pointer(_: Any, address: Any, dtype: Any) -> Any:
    """Cast a device address to an indexable pointer to `dtype`."""
    pointer_type = types.CPointer(dtype.instance_type)

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        generic_type = context.get_value_type(pointer_type)
        return builder.addrspacecast(_build_global_pointer(builder, args[0], generic_type.pointee), generic_type)

    return pointer_type(numba.int64, dtype), generate_code


@define_intrinsic
def load_lane(_: Any, address: Any, dtype: Any, lane: Any) -> Any:
    """Load one of the four values at an aligned address as float32. The compiler merges four calls into one load."""
    value_type = dtype.instance_type
    item_size = value_type.bitwidth // 8
    int32 = ir.IntType(32)

    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer = _build_global_pointer(builder, args[0], ir.VectorType(int32, item_size))
        words = builder.load(pointer, align=LANE_COUNT * item_size)
        byte_offset = builder.mul(builder.trunc(args[2], int32), int32(item_size))
        bits = builder.extract_element(words, builder.lshr(byte_offset, int32(2)))
        if value_type == numba.float32:
            return builder.bitcast(bits, ir.FloatType())
        # One permutation moves the integer's bytes into the mantissa of 2^23. A conversion takes several times as long.
        base_selector = 0x7440 if item_size == 1 else 0x7410
        selector_step = 0x01 if item_size == 1 else 0x11
        selector_offset = builder.mul(builder.and_(byte_offset, int32(3)), int32(selector_step))
        selector = builder.add(int32(base_selector), selector_offset)
        asm_type = ir.FunctionType(int32, [int32] * 2)
        bits = builder.asm(asm_type, "prmt.b32 $0, $1, 0x4B000000, $2;", "=r,r,r", [bits, selector], side_effect=False)
        return builder.fsub(builder.bitcast(bits, ir.FloatType()), ir.FloatType()(2**23))

    return numba.float32(numba.int64, dtype, numba.int64), generate_code


@define_intrinsic
def store_lanes(_: Any, address: Any, values: Any) -> Any:
    """Write a tuple of four float32 or four booleans to an aligned address in one store."""

    def generate_code(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        vector = ir.Constant(ir.VectorType(context.get_data_type(values.dtype), LANE_COUNT), ir.Undefined)
        for lane in range(LANE_COUNT):
            value = context.get_value_as_data(builder, values.dtype, builder.extract_value(args[1], lane))
            vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
        alignment = LANE_COUNT * (4 if values.dtype == numba.float32 else 1)
        builder.store(vector, _build_global_pointer(builder, args[0], vector.type), align=alignment)

    return types.void(numba.int64, values), generate_code
