"""Explicit vectors for Numba. LLVM cuts each into the registers that the processor has.

Operators work lane by lane, and a scalar operand goes to every lane. No float operation is fused or reordered,
except in `multiply_add`.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpu_kmeans.backends.cpu.target import current_target

TARGET = current_target()
TILE = TARGET.tile_rows
INT16_SUMS = TARGET.has_int16_sums
MASK_ROWS = 64  # the bits of a mask
I32 = ir.IntType(32)

compiled = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
"""For kernels and the functions that they call. They allocate nothing and raise nothing."""

NOT_INLINED: set[str] = set()


def compiled_apart(function: Any) -> Any:
    """For a hot loop, which LLVM then gives all the registers. Other functions are inlined into their callers."""
    NOT_INLINED.add(function.__name__)
    return compiled(function)


@compiled
def first_bits(count: int) -> int:
    """A mask of the first `count` lanes."""
    return -1 if count >= MASK_ROWS else (1 << count) - 1


primitive = intrinsic(prefer_literal=True)


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, kind: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(kind), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, kind.dtype), I32(0))
    return shuffle(builder, first, empty, [0] * kind.count)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code for `emit(builder, kind, *vectors)`, where scalars become vectors of the last vector's `kind`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = [each for each in signature.args if isinstance(each, Vector)][-1]
        operands = zip(values, signature.args, strict=True)
        return emit(builder, kind, *(_broadcast(context, builder, value, given, kind) for value, given in operands))

    return generate


def _is_float(kind: Vector) -> bool:
    return isinstance(kind.dtype, types.Float)


def _define_operator(functions: list[Any], emit: Callable[..., Any], *, compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        kind = left if isinstance(left, Vector) else right
        if not isinstance(kind, Vector) or (isinstance(right, Vector) and right != kind):
            return None
        return Vector(types.boolean, kind.count) if compares else kind

    for function in functions:
        type_callable(function)(lambda context: result)
        for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *operands)(_lanewise(emit))


def _arithmetic(name: str, for_floats: str, for_integers: str) -> None:
    def emit(builder: Any, kind: Vector, left: Any, right: Any) -> Any:
        return getattr(builder, for_floats if _is_float(kind) else for_integers)(left, right)

    _define_operator([getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")], emit)


def _compare(builder: Any, kind: Vector, symbol: str, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(kind) else builder.icmp_signed)(symbol, left, right)


def _comparison(function: Any, symbol: str) -> None:
    _define_operator([function], lambda builder, kind, *pair: _compare(builder, kind, symbol, *pair), compares=True)


_arithmetic("add", "fadd", "add")
_arithmetic("sub", "fsub", "sub")
_arithmetic("mul", "fmul", "mul")
_arithmetic("truediv", "fdiv", "sdiv")
_arithmetic("and", "and_", "and_")
_arithmetic("or", "or_", "or_")
_arithmetic("lshift", "shl", "shl")
_comparison(operator.lt, "<")
_comparison(operator.gt, ">")
_comparison(operator.eq, "==")
_comparison(operator.ne, "!=")


@primitive
def constant(_: Any, number: Any) -> Any:
    """An argument for which LLVM makes a copy of the function called. Numba would compile it anew for a literal."""
    return types.int64(types.int64), lambda context, builder, _, values: values[0]


@primitive
def splat(_: Any, value: Any, count: Any) -> Any:
    kind = Vector(types.unliteral(value), count.literal_value)
    return kind(value, count), lambda context, builder, _, values: _broadcast(context, builder, values[0], value, kind)


@primitive
def arange(_: Any, count: Any) -> Any:
    """0, 1, 2 and so on, as int64."""
    kind = Vector(types.int64, count.literal_value)
    return kind(count), lambda context, *_: ir.Constant(context.get_value_type(kind), list(range(kind.count)))


@primitive
def where(_: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    kind = otherwise if isinstance(otherwise, Vector) else then
    return kind(mask, then, otherwise), _lanewise(lambda builder, _, *vectors: builder.select(*vectors))


def _extreme(symbol: str) -> Any:
    """Gives the right operand where either is NaN."""

    def emit(builder: Any, kind: Vector, left: Any, right: Any) -> Any:
        return builder.select(_compare(builder, kind, symbol, left, right), left, right)

    return primitive(lambda _, left, right: (left(left, right), _lanewise(emit)))


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, kind: Vector, *vectors: Any) -> Any:
        return call(builder, f"llvm.{name}.v{kind.count}f{kind.dtype.bitwidth}", vectors[0].type, *vectors)

    return _lanewise(emit)


def _unary(name: str) -> Any:
    return primitive(lambda _, vector: (vector(vector), _llvm_function(name)))


minimum, maximum = _extreme("<"), _extreme(">")
absolute, sqrt, trunc = _unary("fabs"), _unary("sqrt"), _unary("trunc")


@primitive
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Fused where the processor can, so only for filters, whose bounds allow either."""
    return addend(left, right, addend), _llvm_function("fmuladd")


@primitive
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Integers are signed, and are never narrowed."""
    kind = Vector(dtype.instance_type, vector.count)
    widens = kind.dtype.bitwidth > vector.dtype.bitwidth
    if _is_float(vector):
        instruction = "fptosi" if not _is_float(kind) else "fpext" if widens else "fptrunc"
    else:
        instruction = "sitofp" if _is_float(kind) else "sext"

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return getattr(builder, instruction)(values[0], context.get_value_type(kind))

    return kind(vector, dtype), generate


@primitive
def view(_: Any, value: Any, dtype: Any) -> Any:
    """The bits of a vector, or the memory behind a pointer, as another type."""
    if isinstance(value, Vector):
        kind = Vector(dtype.instance_type, value.count)
    else:
        kind = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(kind))

    return kind(value, dtype), generate


@primitive
def bitmask(_: Any, mask: Any) -> Any:
    """An int64 with a bit for each lane that is true."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), generate


def _reduction(combine: Callable[..., Any]) -> Any:
    """Combines the upper half of the lanes with the lower half, again and again."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while (half := vector.type.count // 2) > 0:
            low, high = (shuffle(builder, vector, vector, range(first, first + half)) for first in (0, half))
            vector = combine(builder, signature.args[0], low, high)
        return builder.extract_element(vector, I32(0))

    return primitive(lambda _, vector: (vector.dtype(vector), generate))


lane_sum = _reduction(lambda builder, kind, *pair: (builder.fadd if _is_float(kind) else builder.add)(*pair))
lane_min = _reduction(lambda builder, kind, *pair: builder.select(_compare(builder, kind, "<", *pair), *pair))
lane_max = _reduction(lambda builder, kind, *pair: builder.select(_compare(builder, kind, ">", *pair), *pair))


def _dot_in_one_register(builder: Any, bits: int, total: Any, left: Any, right: Any, *, subtracts: bool) -> Any:
    lanes, combine = total.type.count, builder.sub if subtracts else builder.add
    shorts, parts = (ir.VectorType(ir.IntType(size), 32 * lanes // size) for size in (16, bits))
    if bits == 8 and TARGET.has_vnni:  # LLVM adapts these operands where it wants vectors of bytes
        name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
        if subtracts:
            return builder.sub(total, call(builder, name, total.type, total.type(None), right, left))
        return call(builder, name, total.type, total, right, left)
    left, right = builder.bitcast(left, parts), builder.bitcast(right, parts)
    if bits == 8 and TARGET.has_int16_sums:
        name = "llvm.x86.avx512.pmaddubs.w.512" if lanes == 16 else "llvm.x86.avx2.pmadd.ub.sw"
        return builder.bitcast(
            combine(builder.bitcast(total, shorts), call(builder, name, shorts, right, left)), total.type
        )
    if lanes > 4:
        name = "llvm.x86.avx512.pmaddw.d.512" if lanes == 16 else "llvm.x86.avx2.pmadd.wd"
        return combine(total, call(builder, name, total.type, left, right))
    wide, per_lane = ir.VectorType(I32, parts.count), 32 // bits
    products = builder.mul(builder.sext(left, wide), (builder.zext if bits == 8 else builder.sext)(right, wide))
    terms = [shuffle(builder, products, products, range(first, parts.count, per_lane)) for first in range(per_lane)]
    return combine(total, reduce(builder.add, terms))


def _integer_dot(bits: int, *, subtracts: bool = False) -> Any:
    """`total + left . right`, where each 32-bit lane holds several integers. Bytes on the right are unsigned.

    Where the target `has_int16_sums`, a total of bytes' products is two int16 sums that wrap around, of the lane's
    first two products and of its last two.
    """
    lanes = TARGET.register_lanes

    def emit(builder: Any, kind: Vector, *vectors: Any) -> Any:
        registers = []
        for first in range(0, kind.count, lanes):
            operands = (shuffle(builder, each, each, range(first, first + lanes)) for each in vectors)
            registers.append(_dot_in_one_register(builder, bits, *operands, subtracts=subtracts))
        while len(registers) > 1:
            pairs = zip(registers[::2], registers[1::2], strict=True)
            registers = [shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
        return registers[0]

    return primitive(lambda _, total, left, right: (total(total, left, right), _lanewise(emit)))


dot_int16, dot_int8, subtract_dot_int8 = _integer_dot(16), _integer_dot(8), _integer_dot(8, subtracts=True)
