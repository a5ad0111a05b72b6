"""Pointers for Numba: vector loads and stores, stack space and atomics. Nothing checks bounds."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from gpu_kmeans.backends.cpu.arguments import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, LANES, UINT8
from gpu_kmeans.backends.cpu.simd import I32, TARGET, Vector, call, primitive, shuffle

I8, I16, I64, F32, F64 = ir.IntType(8), ir.IntType(16), ir.IntType(64), ir.FloatType(), ir.DoubleType()


@type_callable(operator.iadd)
@type_callable(operator.add)
def _type_offset(context: Any) -> Any:
    return lambda pointer, offset: pointer if isinstance(pointer, types.CPointer) else None


@lower_builtin(operator.iadd, types.CPointer, types.Integer)
@lower_builtin(operator.add, types.CPointer, types.Integer)
def _offset(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.int64)])


def _load(builder: Any, pointer: Any, element: Any, count: int) -> Any:
    return builder.load(builder.bitcast(pointer, ir.VectorType(element, count).as_pointer()), align=1)


def _store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


@primitive
def present(_: Any, pointer: Any) -> Any:
    """Whether an optional array was given."""
    return types.boolean(pointer), lambda context, builder, _, values: cgutils.is_not_null(builder, values[0])


@primitive
def load(_: Any, pointer: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _load(builder, values[0], context.get_value_type(pointer.dtype), count.literal_value)

    return Vector(pointer.dtype, count.literal_value)(pointer, count), generate


def _mask(builder: Any, count: Any, n_lanes: int) -> Any:
    """True in the first `count` lanes."""
    integers = ir.VectorType(I32, n_lanes)
    first = builder.insert_element(integers(None), builder.trunc(count, I32), I32(0))
    return builder.icmp_signed("<", integers(list(range(n_lanes))), shuffle(builder, first, first, [0] * n_lanes))


def _suffix(kind: Vector) -> str:
    return f"v{kind.count}{'f' if isinstance(kind.dtype, types.Float) else 'i'}{kind.dtype.bitwidth}"


@primitive
def load_first(_: Any, pointer: Any, count: Any, n_lanes: Any) -> Any:
    """Lanes from `count` on are zero, and are not read."""
    kind = Vector(pointer.dtype, n_lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = context.get_value_type(kind)
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(builder.icmp_signed("<", values[1], I64(kind.count))) as (partial, whole):
            with partial:
                operands = values[0], I32(1), _mask(builder, values[1], kind.count), vector(None)
                builder.store(call(builder, f"llvm.masked.load.{_suffix(kind)}.p0", vector, *operands), result)
            with whole:
                builder.store(_load(builder, values[0], vector.element, kind.count), result)
        return builder.load(result)

    return kind(pointer, types.int64, n_lanes), generate


@primitive
def store(_: Any, pointer: Any, vector: Any) -> Any:
    assert pointer.dtype == vector.dtype
    return types.void(pointer, vector), lambda context, builder, _, values: _store(builder, *values)


@primitive
def store_first(_: Any, pointer: Any, vector: Any, count: Any) -> Any:
    """Lanes from `count` on are not written."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        with builder.if_else(builder.icmp_signed("<", values[2], I64(vector.count))) as (partial, whole):
            with partial:
                operands = values[1], values[0], I32(1), _mask(builder, values[2], vector.count)
                call(builder, f"llvm.masked.store.{_suffix(vector)}.p0", ir.VoidType(), *operands)
            with whole:
                _store(builder, *values[:2])

    return types.void(pointer, vector, types.int64), generate


@primitive
def gather(_: Any, pointer: Any, indices: Any) -> Any:
    kind = Vector(pointer.dtype, indices.count)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = context.get_value_type(kind)(None)
        for lane in map(I32, range(kind.count)):
            value = builder.load(builder.gep(values[0], [builder.extract_element(values[1], lane)]))
            result = builder.insert_element(result, value, lane)
        return result

    return kind(pointer, indices), generate


@primitive
def on_stack(_: Any, dtype: Any, count: Any) -> Any:
    """An array that lasts until the calling function returns."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        array = cgutils.alloca_once(builder, context.get_value_type(dtype.instance_type), size=count.literal_value)
        array.align = 64
        return array

    return types.CPointer(dtype.instance_type)(dtype, count), generate


def _half_to_float(builder: Any, halves: Any) -> Any:
    """By moving bits, since not every processor has an instruction for it."""
    integers, floats = ir.VectorType(I32, LANES), ir.VectorType(F32, LANES)
    bits = builder.zext(halves, integers)
    sign = builder.shl(builder.and_(bits, integers([0x8000] * LANES)), integers([16] * LANES))
    magnitude = builder.shl(builder.and_(bits, integers([0x7FFF] * LANES)), integers([13] * LANES))
    rebiased = builder.fmul(builder.bitcast(magnitude, floats), floats([2.0 ** (127 - 15)] * LANES))
    finite = builder.icmp_signed("<", magnitude, integers([0x7C00 << 13] * LANES))
    not_finite = builder.or_(magnitude, integers([0x7F800000] * LANES))
    return builder.bitcast(
        builder.or_(builder.select(finite, builder.bitcast(rebiased, integers), not_finite), sign), floats
    )


def _decode(builder: Any, pointer: Any, stored_type: int) -> Any:
    """LANES values as float64."""
    doubles, integers = ir.VectorType(F64, LANES), ir.VectorType(I32, LANES)
    if stored_type == FLOAT64:
        return _load(builder, pointer, F64, LANES)
    if stored_type in (UINT8, INT8):
        return (builder.uitofp if stored_type == UINT8 else builder.sitofp)(_load(builder, pointer, I8, LANES), doubles)
    if stored_type == FLOAT16:
        floats = _half_to_float(builder, _load(builder, pointer, I16, LANES))
    elif stored_type == BFLOAT16:
        bits = builder.shl(builder.zext(_load(builder, pointer, I16, LANES), integers), integers([16] * LANES))
        floats = builder.bitcast(bits, ir.VectorType(F32, LANES))
    else:
        floats = _load(builder, pointer, F32, LANES)
    return builder.fpext(floats, doubles)


@primitive
def load_as_float64(_: Any, pointer: Any, stored_type: Any, at: Any) -> Any:
    """LANES values from value number `at` on. The type is tested at run time, so one kernel serves all types."""
    sizes = {FLOAT32: 4, FLOAT64: 8, FLOAT16: 2, BFLOAT16: 2, UINT8: 1, INT8: 1}

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data, code, number = values
        result = cgutils.alloca_once(builder, ir.VectorType(F64, LANES))
        done = builder.append_basic_block()
        switch = builder.switch(code, done)
        for case, size in sizes.items():
            switch.add_case(I64(case), block := builder.append_basic_block())
            builder.position_at_end(block)
            builder.store(_decode(builder, builder.gep(data, [builder.mul(number, I64(size))]), case), result)
            builder.branch(done)
        switch.set_weights([0, 1000, 100, 1, 1, 1, 1])
        builder.position_at_end(done)
        return builder.load(result)

    return Vector(types.float64, LANES)(pointer, types.int64, types.int64), generate


@primitive
def transpose(_: Any, source: Any, offsets: Any, target: Any, target_offsets: Any) -> Any:
    """Eight words from each of eight `offsets` in `source` become eight lines of `target`, at its offsets."""
    # x86 has one instruction for each of these shuffles.
    rounds = [
        (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
    ]

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        starts = [builder.load(builder.gep(values[1], [I64(line)])) for line in range(8)]
        lines = [_load(builder, builder.gep(values[0], [start]), I32, 8) for start in starts]
        for gap, low, high in rounds:
            for first in (line for line in range(8) if not line & gap):
                pair = lines[first], lines[first + gap]
                lines[first], lines[first + gap] = shuffle(builder, *pair, low), shuffle(builder, *pair, high)
        for word, line in zip((0, 2, 1, 3, 4, 6, 5, 7), lines, strict=True):
            _store(builder, builder.gep(values[2], [builder.load(builder.gep(values[3], [I64(word)]))]), line)

    return types.void(source, offsets, target, target_offsets), generate


@primitive
def prefetch(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(values[0], I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(pointer), generate


@primitive
def fetch_add(_: Any, pointer: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", *values, "monotonic")

    return pointer.dtype(pointer, pointer.dtype), generate


@primitive
def exchange(_: Any, pointer: Any, value: Any) -> Any:
    """Store atomically and return the old value. It orders other accesses, as a lock needs."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.atomic_rmw("xchg", *values, "acq_rel")

    return pointer.dtype(pointer, pointer.dtype), generate


@primitive
def null(_: Any, like: Any) -> Any:
    """An absent array of the same type."""
    return like(like), lambda context, *_: context.get_constant_null(like)


@primitive
def peek(_: Any, pointer: Any) -> Any:
    """Load a value that another thread may store."""
    return pointer.dtype(pointer), lambda context, builder, _, values: builder.load_atomic(values[0], "acquire", 8)


@primitive
def spin_hint(_: Any) -> Any:
    """Leave the core to its other thread for a moment."""

    def generate(context: Any, builder: Any, *_: Any) -> None:
        if TARGET.is_x86:
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate


@primitive
def run_job(_: Any, job: Any) -> Any:
    """Call the function whose address lies at `job`, on the address after that."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        function = ir.FunctionType(ir.VoidType(), [I8.as_pointer()]).as_pointer()
        arguments = builder.inttoptr(builder.add(values[0], I64(8)), I8.as_pointer())
        builder.call(builder.load(builder.inttoptr(values[0], function.as_pointer())), [arguments])

    return types.void(types.int64), generate
