"""Short vectors for kernels, which LLVM maps to the registers of whatever CPU runs them.

Numba vectorises simple loops by itself, but cannot keep a tile of sums in registers. With
this type a kernel says so directly. Vectors support `+ - * /` and `< >`, lane by lane.
Positions count elements from the start of a C-contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# Two registers a vector on x86-64, so that six vectors of sums keep every FMA unit busy.
VECTOR_BYTES = 128 if "+avx512f" in _FEATURES else 64
LANES = VECTOR_BYTES // 4
# The same on every CPU, so that sums over these lanes round alike everywhere.
WIDENED_LANES = 16
DOUBLE_LANES = VECTOR_BYTES // 8


class Vector(types.Type):
    """The Numba type of `lanes` values of `dtype`."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _full(dtype: Any) -> Vector:
    return Vector(dtype, 8 * VECTOR_BYTES // dtype.bitwidth)


def _emit(signature: Any, build: Callable[..., Any]) -> Any:
    """Pair a signature with code that takes the builder and the arguments' LLVM values."""
    return signature, lambda context, builder, _, values: build(builder, *values)


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    """Point at the vector that starts at (array, position), the first two arguments."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    position = context.cast(builder, values[1], signature.args[1], types.intp)
    pointer = context.get_value_type(vector).as_pointer()
    return builder.bitcast(builder.gep(data, [position]), pointer)


def _shuffle(builder: Any, vector: Any, lanes: Any, second: Any = None) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, second or vector, order)


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, value, ir.IntType(32)(0)), [0] * lanes)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(kind, [kind] * len(vectors)),
        f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}",
    )
    return builder.call(function, vectors)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _fold(builder: Any, vector: Any, combine: Callable[..., Any]) -> Any:
    while (lanes := vector.type.count) > 1:
        low = _shuffle(builder, vector, range(lanes // 2))
        high = _shuffle(builder, vector, range(lanes // 2, lanes))
        vector = combine(builder, low, high)
    return builder.extract_element(vector, ir.IntType(32)(0))


@intrinsic
def lanes_of(typer: Any, array: Any) -> Any:
    """The lanes in a vector of the array's dtype, as a constant."""
    lanes = ir.IntType(64)(_full(array.dtype).lanes)
    return _emit(types.int64(array), lambda builder, _: lanes)


@intrinsic
def load(typer: Any, array: Any, position: Any) -> Any:
    """Read a vector of the array's dtype."""
    vector = _full(array.dtype)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, vector), align=1)

    return vector(array, position), build


def _converted(context: Any, builder: Any, value: Any, stored: Any, wanted: Vector) -> Any:
    """Turn a vector of floats or unsigned integers into one of floats."""
    kind = context.get_value_type(wanted)
    if isinstance(stored, types.Integer):
        return builder.uitofp(value, kind)
    return (builder.fpext if stored == types.float32 else builder.fptrunc)(value, kind)


@intrinsic
def widen(typer: Any, array: Any, position: Any) -> Any:
    """Read `WIDENED_LANES` floats or unsigned integers as float64."""
    stored, vector = Vector(array.dtype, WIDENED_LANES), Vector(types.float64, WIDENED_LANES)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_address(context, builder, signature, values, stored), align=1)
        return _converted(context, builder, value, array.dtype, vector)

    return vector(array, position), build


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.Constant(ir.VectorType(count.type, lanes), list(range(lanes)))
    return builder.icmp_signed("<", numbers, _repeat(builder, count, lanes))


def _clipped(context: Any, builder: Any, signature: Any, values: Any, slot: Any, verb: str) -> None:
    """Load into a slot, or store from it. Masks are slow, so only an array's end gets one."""
    array, kind = signature.args[0], slot.type.pointee
    address = _address(context, builder, signature, values, Vector(array.dtype, kind.count))
    left = builder.sub(context.make_array(array)(context, builder, values[0]).nitems, values[1])
    source, target = (address, slot) if verb == "load" else (slot, address)
    with builder.if_else(builder.icmp_signed(">=", left, left.type(kind.count)), True) as branches:
        with branches[0]:
            builder.store(builder.load(source, align=1), target, align=1)
        with branches[1]:
            masked = address, ir.IntType(32)(1), _first_lanes(builder, left, kind.count)
            arguments = (*masked, kind(None)) if verb == "load" else (builder.load(slot), *masked)
            function = cgutils.get_or_insert_function(
                builder.module,
                ir.FunctionType(
                    kind if verb == "load" else ir.VoidType(), [a.type for a in arguments]
                ),
                f"llvm.masked.{verb}.v{kind.count}{kind.element.intrinsic_name}.p0",
            )
            result = builder.call(function, arguments)
            if verb == "load":
                builder.store(result, slot)


@intrinsic
def load_clipped(typer: Any, array: Any, position: Any) -> Any:
    """Read a float64 vector from any dtype. Lanes beyond the array's end are zero."""
    vector = _full(types.float64)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = context.get_value_type(Vector(array.dtype, vector.lanes))
        slot = cgutils.alloca_once(builder, stored)
        _clipped(context, builder, signature, values, slot, "load")
        return _converted(context, builder, builder.load(slot), array.dtype, vector)

    return vector(array, types.intp), build


@intrinsic
def store_clipped(typer: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write a vector, rounded to the array's dtype, as far as the array goes."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = _converted(
            context, builder, values[2], vector.dtype, Vector(array.dtype, vector.lanes)
        )
        _clipped(
            context, builder, signature, values, cgutils.alloca_once_value(builder, value), "store"
        )
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), build


@intrinsic
def keep_first(typer: Any, a: Any, count: Any) -> Any:
    """Set all but the first `count` lanes to zero."""

    def build(builder: Any, value: Any, count: Any) -> Any:
        return builder.select(_first_lanes(builder, count, a.lanes), value, value.type(None))

    return _emit(a(a, types.intp), build)


@intrinsic
def four_columns(typer: Any, array: Any, column: Any, picks: Any, like: Any) -> Any:
    """Read four neighbouring columns, with a picked row in each lane of a vector of `like`."""
    lanes = _full(like.dtype).lanes
    quad, result = Vector(array.dtype, 4), types.UniTuple(Vector(array.dtype, lanes), 4)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width = builder.extract_value(
            context.make_array(array)(context, builder, values[0]).shape, 1
        )
        rows = context.make_array(picks)(context, builder, values[2]).data
        pieces = []
        for lane in range(lanes):
            row = builder.zext(builder.load(builder.gep(rows, [width.type(lane)])), width.type)
            position = builder.add(builder.mul(row, width), values[1])
            address = _address(context, builder, signature, (values[0], position), quad)
            pieces.append(builder.load(address, align=1))
        while len(pieces) > 1:
            both = range(2 * pieces[0].type.count)
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [_shuffle(builder, a, both, b) for a, b in pairs]
        columns = [_shuffle(builder, pieces[0], range(c, 4 * lanes, 4)) for c in range(4)]
        return context.make_tuple(builder, result, columns)

    return result(array, types.intp, picks, like), build


@intrinsic
def rescale(typer: Any, a: Any, origin: Any, scale: Any, like: Any) -> Any:
    """Compute (a - origin) * scale in the origin's precision, and round it to that of `like`."""
    rounded, working = Vector(like.dtype, a.lanes), Vector(origin, a.lanes)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = _converted(context, builder, values[0], a.dtype, working)
        shift, factor = (_repeat(builder, v, a.lanes) for v in values[1:3])
        value = builder.fmul(builder.fsub(value, shift), factor)
        return builder.fptrunc(value, context.get_value_type(rounded))

    return rounded(a, origin, origin, like), build


@intrinsic
def prefetch(typer: Any, array: Any, position: Any) -> Any:
    """Start fetching the cache line of an element that will be needed soon."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, Vector(types.uint8, 1))
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.none(array, position), build


@intrinsic
def store(typer: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write a vector of the array's dtype."""
    if array.dtype != vector.dtype:
        return None

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values, vector), align=1)
        return context.get_dummy_value()

    return types.none(array, position, vector), build


@intrinsic
def splat(typer: Any, value: Any) -> Any:
    """Repeat a float in every lane."""
    vector = _full(value)
    return _emit(vector(value), lambda builder, value: _repeat(builder, value, vector.lanes))


@intrinsic
def multiply_add(typer: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute a * b + c, in one instruction where the CPU has it."""
    return _emit(a(a, a, a), lambda builder, *values: _call(builder, "fmuladd", *values))


@intrinsic
def fma(typer: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute a * b + c for float64 scalars, with a single rounding on every CPU."""
    double = types.float64
    return _emit(double(double, double, double), lambda builder, *values: builder.fma(*values))


@intrinsic
def sqrt(typer: Any, a: Any) -> Any:
    """Take each lane's square root."""
    return _emit(a(a), lambda builder, value: _call(builder, "sqrt", value))


@intrinsic
def absolute(typer: Any, a: Any) -> Any:
    """Take each lane's size."""
    return _emit(a(a), lambda builder, value: _call(builder, "fabs", value))


@intrinsic
def select(typer: Any, mask: Any, a: Any, b: Any) -> Any:
    """Take `a` where the mask holds and `b` elsewhere."""
    return _emit(a(mask, a, a), ir.IRBuilder.select)


@intrinsic
def minimum(typer: Any, a: Any, b: Any) -> Any:
    """Take the smaller of each pair, and `b` where either is NaN."""
    return _emit(a(a, a), _smaller)


@intrinsic
def maximum(typer: Any, a: Any, b: Any) -> Any:
    """Take the larger of each pair, and `b` where either is NaN."""
    return _emit(
        a(a, a), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
    )


@intrinsic
def least(typer: Any, a: Any) -> Any:
    """Find the smallest lane."""
    return _emit(a.dtype(a), lambda builder, value: _fold(builder, value, _smaller))


@intrinsic
def total(typer: Any, a: Any) -> Any:
    """Add up the lanes, pairwise."""
    return _emit(a.dtype(a), lambda builder, value: _fold(builder, value, ir.IRBuilder.fadd))


@intrinsic
def failing(typer: Any, mask: Any) -> Any:
    """Set bit i of an integer where lane i of the mask is false."""

    def build(builder: Any, value: Any) -> Any:
        bits = builder.bitcast(value, ir.IntType(mask.lanes))
        return builder.zext(builder.not_(bits), ir.IntType(64))

    return _emit(types.int64(mask), build)


@intrinsic
def lowest_bit(typer: Any, bits: Any) -> Any:
    """Find the position of the lowest set bit."""
    return _emit(bits(bits), lambda builder, value: builder.cttz(value, ir.IntType(1)(1)))


@intrinsic
def count_bits(typer: Any, bits: Any) -> Any:
    """Count the set bits."""
    return _emit(bits(bits), ir.IRBuilder.ctpop)


def _integers(vector: Vector) -> tuple[Any, Any]:
    """The integer vector of the same size, and the number of fraction bits in each lane."""
    kind = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes)
    return kind, kind([23 if vector.dtype.bitwidth == 32 else 52] * vector.lanes)


@intrinsic
def low_bits_as_exponent(typer: Any, a: Any) -> Any:
    """Make the power of two whose biased exponent is in each lane's lowest bits."""
    kind, fraction = _integers(a)

    def build(builder: Any, value: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(value, kind), fraction), value.type)

    return _emit(a(a), build)


@intrinsic
def biased_exponent(typer: Any, a: Any) -> Any:
    """Read the exponent field of each positive lane, as a float."""
    kind, fraction = _integers(a)

    def build(builder: Any, value: Any) -> Any:
        return builder.sitofp(builder.lshr(builder.bitcast(value, kind), fraction), value.type)

    return _emit(a(a), build)


def _define_operator(symbol: Any, build: Callable[..., Any], compares: bool = False) -> None:
    @intrinsic
    def apply(typer: Any, a: Any, b: Any) -> Any:
        return _emit((Vector(types.boolean, a.lanes) if compares else a)(a, a), build)

    @overload(symbol, jit_options={"forceinline": True})
    def on_vectors(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if isinstance(a, Vector) and a == b else None


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), True)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), True)
