"""A PTX interpreter, vectorised over the threads of a launch, with which tests run the output of NVIDIA's compiler.

It implements the instructions that the kernels compile to, and fails on any other.
"""

import operator
import re

import numpy as np

_INSTRUCTION = re.compile(r"(?:@(!?)(%\w+)\s+)?([\w.]+)\s*(.*)", re.S)
_COMPARE = {"eq": operator.eq, "ne": lambda a, b: (a < b) | (a > b), "nan": lambda a, b: False}
_COMPARE |= {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}


def _divide_values(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _permute_bytes(low, high, selector):
    source = np.column_stack([low, high]).view(np.uint8)
    byte_indices = selector[:, None] >> np.uint32([0, 4, 8, 12]) & 15
    return np.take_along_axis(source, byte_indices, axis=1).view(np.uint32)[:, 0]


def _insert_bits(field, base, start, length):
    mask = (1 << length) - 1 << start
    return base & ~mask | field << start & mask


_ARITHMETIC = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "mov": lambda a: a,
    "min": np.fmin,
    "max": np.fmax,
    "div": _divide_values,
    "rem": np.fmod,
    "rcp": np.reciprocal,
    "rsqrt": lambda a: (a.astype(float) ** -0.5).astype(np.float32),
    "prmt": _permute_bytes,
    "bfi": _insert_bits,
    "mad": lambda a, b, c: a * b + c,
    "fma": lambda a, b, c: (a.astype(float) * b + c).astype(np.float32),
}


def _parse_dtype(name):
    return np.dtype(bool if name == "pred" else "iuuf"["subf".index(name[0])] + str(int(name[1:]) // 8))


class PtxProgram:
    def __init__(self, ptx):
        self.name, parameters, body = re.search(r"\.entry (\w+)\((.*?)\)\s*\{(.*)\}", ptx, re.S).groups()
        self.parameters = re.findall(r"\.param \.u64 (\w+)", parameters)
        assert len(self.parameters) == parameters.count(".param"), "a parameter is not 64 bits wide"
        self.code = []
        self.labels = {}
        for line in filter(None, (line.strip(" \t;") for line in re.sub(r"//.*", "", body).splitlines())):
            if line.endswith(":"):
                self.labels[line[:-1]] = len(self.code)
            elif not line.startswith("."):
                negated, guard, name, operands = _INSTRUCTION.fullmatch(line).groups()
                self.code.append((guard, bool(negated), name.split("."), re.findall(r"[^\s,{}]+", operands)))

    def run_grid(self, block_count, block_size, arguments, memory):
        """Run the threads with the lowest program counter first, so that divergent threads reconverge."""
        thread_ids = np.arange(block_count * block_size, dtype=np.uint64)
        registers = {"%ctaid.x": thread_ids // np.uint64(block_size), "%tid.x": thread_ids % np.uint64(block_size)}
        parameters = {f"[{name}]": value for name, value in zip(self.parameters, arguments, strict=True)}
        counters = np.zeros(len(thread_ids), int)
        end = len(self.code)
        branch_targets = set(self.labels.values())
        with np.errstate(all="ignore"):
            while (counter := counters.min()) < end:
                threads = _ThreadGroup(registers, np.flatnonzero(counters == counter), parameters, memory)
                while True:
                    guard, negated, name, operands = self.code[counter]
                    counter += 1
                    if name[0] in ("bra", "ret"):
                        taken = threads.read_operand(guard, _parse_dtype("pred")) != negated if guard else True
                        counter = np.where(taken, self.labels[operands[0]] if operands else end, counter)
                        break
                    assert guard is None
                    threads.execute_instruction(name, operands)
                    if counter in branch_targets:
                        break
                counters[threads.active] = counter


class _ThreadGroup:
    """The threads that share a program counter. A register holds 64 raw bits for each thread."""

    def __init__(self, registers, active, parameters, memory):
        self.registers = registers
        self.active = active
        self.parameters = parameters
        self.memory = memory

    def _get_register(self, name):
        if name not in self.registers:
            self.registers[name] = np.full(len(self.registers["%tid.x"]), 2**64 - 1, np.uint64)
        return self.registers[name]

    def read_operand(self, operand, dtype):
        if operand[0] == "%":
            bits = self._get_register(operand)[self.active]
        else:
            value = int(operand[2:], 16) if operand.startswith("0f") else int(operand, 0) % 2**64
            bits = np.full(len(self.active), value, np.uint64)
        return bits != 0 if dtype.kind == "b" else bits.astype(f"u{dtype.itemsize}").view(dtype)

    def write_register(self, operand, values):
        bits = values.view(np.uint32) if values.dtype.kind == "f" else values
        self._get_register(operand)[self.active] = bits.astype(np.uint64)

    def _resolve_addresses(self, operand):
        base, _, offset = operand.strip("[]").partition("+")
        return self.read_operand(base, np.dtype(np.int64)) + int(offset or 0)

    def execute_instruction(self, name, operands):
        dtype = _parse_dtype(name[-1])
        target, *sources = operands
        if name[:2] == ["ld", "param"]:
            self.write_register(target, np.full(len(self.active), self.parameters[sources[0]]).astype(dtype))
        elif name[:2] == ["ld", "global"]:
            values = self.memory.load_elements(
                self._resolve_addresses(operands[-1]), len(sources) * dtype.itemsize
            ).view(dtype)
            for register, column in zip(operands[:-1], values.T, strict=True):
                self.write_register(register, column)
        elif name[:2] == ["st", "global"]:
            values = np.column_stack([self.read_operand(source, dtype) for source in sources])
            self.memory.store_elements(self._resolve_addresses(target), values.view(np.uint8))
        else:
            self.write_register(target, self._compute_result(name[0], name[1:-1], dtype, sources))

    def _compute_result(self, operation, modifiers, dtype, sources):
        a = self.read_operand(sources[0], dtype)
        if operation == "cvt":
            target_dtype = _parse_dtype(modifiers[-1])
            if dtype.kind == "f":
                assert modifiers[0] == "rzi"
                a = np.nan_to_num(a.astype(float)).clip(np.iinfo(target_dtype).min, np.iinfo(target_dtype).max)
            return a.astype(target_dtype)
        if operation in ("shl", "shr"):
            shift = np.minimum(self.read_operand(sources[1], _parse_dtype("u32")), 64).astype(dtype)
            return a << shift if operation == "shl" else a >> shift
        if operation == "selp":
            return np.where(
                self.read_operand(sources[2], _parse_dtype("pred")), a, self.read_operand(sources[1], dtype)
            )
        other_values = [self.read_operand(source, dtype) for source in sources[1:]]
        if operation == "setp":
            (comparison,) = modifiers
            (b,) = other_values
            unordered = (a != a) | (b != b) if comparison == "nan" or comparison.endswith("u") else False
            return _COMPARE[comparison.removesuffix("u")](a, b) | unordered
        if operation == "mul" and modifiers == ["wide"]:
            return a.astype(f"{dtype.kind}{2 * dtype.itemsize}") * other_values[0]
        if operation == "mul" and modifiers == ["hi"]:
            return (a.astype(object) * other_values[0].astype(object) >> 8 * dtype.itemsize).astype(dtype)
        if modifiers == ["approx", "ftz"]:  # the hardware's maximum error
            return _ARITHMETIC[operation](a) * np.float32(1 + 2**-23)
        assert modifiers in ([], ["lo"], ["rn"]), (operation, modifiers)
        return _ARITHMETIC[operation](a, *other_values)
