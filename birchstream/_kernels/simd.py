"""Explicit vectors for kernels, over LLVM's portable vector types.

A vector is 64 bytes: 16 lanes of float32 or int32, or 8 of float64 or int64. LLVM maps it to one AVX-512 register,
two AVX2 registers or four NEON ones, with the same results on each that has a fused multiply-add.

Vectors take `+ - * /`, `& |`, and comparisons, which give masks. A scalar operand is broadcast. Arrays must be
C-contiguous and are addressed by flat index. Bounds are checked only under `NUMBA_BOUNDSCHECK=1`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
"""Lanes of float32 in a vector."""
WIDE_LANES = 8
"""Lanes of float64 in a vector."""

MANY_REGISTERS = "+avx512f" in (config.CPU_FEATURES or ("" if config.CPU_NAME else get_host_cpu_features()))
"""Whether 32 whole vectors fit in registers."""

_I32 = ir.IntType(32)


class Vector(types.Type):
    """The numba type of a vector. A mask is a vector of booleans."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _full_vector(dtype: Any) -> Vector:
    return Vector(dtype, 512 // dtype.bitwidth)


def _shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_I32, len(picks)), picks))


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, vector.dtype), _I32(0))
    return _shuffle(builder, first, blank, [0] * vector.lanes)


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _suffix(vector: Vector) -> str:
    return f"v{vector.lanes}{'f' if isinstance(vector.dtype, types.Float) else 'i'}{vector.dtype.bitwidth}"


def _address(context: Any, builder: Any, signature: Any, arguments: Any, span: Any) -> Any:
    """A pointer to the flat index `arguments[1]` of the array `arguments[0]`, from which `span` items are used."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    at = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, at, array.nitems)
        cgutils.do_boundscheck(context, builder, builder.add(at, builder.sub(span, span.type(1))), array.nitems)
    return builder.gep(array.data, [at], inbounds=True)


def _first_lanes(context: Any, builder: Any, count: Any, given: Any, lanes: int) -> tuple[Any, Any]:
    """The mask of the first `count` lanes, and their number."""
    count = context.cast(builder, count, given, types.intp)
    count = builder.select(builder.icmp_signed("<", count, count.type(lanes)), count, count.type(lanes))
    ones = builder.sub(builder.shl(count.type(1), count), count.type(1))
    # An empty instruction. LLVM unrolls no loop that holds one, and a loop over a row is so short that unrolled it
    # takes longer both to compile and to run.
    ones = builder.asm(ir.FunctionType(ones.type, [ones.type]), "", "=r,0", [ones], False)
    ones.attributes.add("readnone")
    ones.attributes.add("nounwind")
    ones = builder.trunc(ones, ir.IntType(lanes))
    return builder.bitcast(ones, ir.VectorType(ir.IntType(1), lanes)), count


def _lanewise(result: Callable[[Vector], Vector], emit: Callable[..., Any], *given: Any) -> Any:
    """The signature and code of an operation on operands of one vector type, some of which may be scalars."""
    vector = next((each for each in given if isinstance(each, Vector)), None)
    if vector is None or any(isinstance(each, Vector) and each != vector for each in given):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, vector, *(_broadcast(context, builder, value, kind, vector) for value, kind in pairs))

    return result(vector)(*given), generate


def _same(vector: Vector) -> Vector:
    return vector


def _mask_of(vector: Vector) -> Vector:
    return Vector(types.boolean, vector.lanes)


def _compare(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        if not isinstance(vector.dtype, types.Float):
            return builder.icmp_signed(symbol, left, right)
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, left, right)

    return emit


def _arithmetic(on_floats: str, on_integers: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        return getattr(builder, on_floats if isinstance(vector.dtype, types.Float) else on_integers)(left, right)

    return emit


def _define_operator(function: Any, result: Callable[[Vector], Vector], emit: Callable[..., Any]) -> None:
    @type_callable(function)
    def infer(_: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            found = _lanewise(result, emit, left, right)
            return found and found[0].return_type

        return typer

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _lanewise(result, emit, *signature.args)[1](context, builder, signature, arguments)

    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(lower)


for _name, _instructions in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", "sdiv"),
    "and": ("", "and_"),
    "or": ("", "or_"),
}.items():
    _define_operator(getattr(operator, f"__{_name}__"), _same, _arithmetic(*_instructions))
    _define_operator(getattr(operator, f"__i{_name}__"), _same, _arithmetic(*_instructions))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), _mask_of, _compare(_symbol))


@intrinsic
def get(_: Any, array: Any, at: Any) -> Any:
    """The item at a flat index, without the test for a negative one that indexing pays for."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, cgutils.intp_t(1)))

    return array.dtype(array, at), generate


@intrinsic
def put(_: Any, array: Any, at: Any, value: Any) -> Any:
    """Set the item at a flat index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        item = context.cast(builder, arguments[2], value, array.dtype)
        builder.store(item, _address(context, builder, signature, arguments, cgutils.intp_t(1)))

    return types.void(array, at, value), generate


@intrinsic
def fetch_add(_: Any, array: Any, at: Any, amount: Any) -> Any:
    """Add to an integer that threads share, and return what it was. Earlier writes become visible with it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, cgutils.intp_t(1))
        return builder.atomic_rmw("add", address, context.cast(builder, arguments[2], amount, array.dtype), "acq_rel")

    return array.dtype(array, at, amount), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to fetch the cache line of a flat index, which may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.void(array, at), generate


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = signature.return_type
    address = _address(context, builder, signature, arguments, cgutils.intp_t(vector.lanes))
    return builder.load(builder.bitcast(address, context.get_value_type(vector).as_pointer()), align=1)


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """The vector that starts at a flat index."""
    return _full_vector(array.dtype)(array, at), _load


@intrinsic
def load_joined(_: Any, array: Any, starts: Any, offset: Any) -> Any:
    """For a tuple of one or two flat indices, the vectors that start `offset` after each, joined."""
    vector = _full_vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = [builder.add(start, arguments[2]) for start in cgutils.unpack_tuple(builder, arguments[1])]
        parts = [_load(context, builder, vector(array, types.intp), (arguments[0], at)) for at in places]
        return _shuffle(builder, parts[0], parts[-1], list(range(len(parts) * vector.lanes)))

    return Vector(array.dtype, starts.count * vector.lanes)(array, starts, types.intp), generate


def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    address = _address(context, builder, signature, arguments, cgutils.intp_t(arguments[2].type.count))
    builder.store(arguments[2], builder.bitcast(address, arguments[2].type.as_pointer()), align=1)


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector at a flat index."""
    return (types.void(array, at, vector), _store) if vector.dtype == array.dtype else None


@intrinsic
def load_first(_: Any, array: Any, at: Any, count: Any) -> Any:
    """As `load`, reading at most `count` items, which must be positive. The other lanes are zero."""
    vector = _full_vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask, span = _first_lanes(context, builder, arguments[2], count, vector.lanes)
        zeros = ir.Constant(context.get_value_type(vector), None)
        address = builder.bitcast(_address(context, builder, signature, arguments, span), zeros.type.as_pointer())
        return _call(builder, f"llvm.masked.load.{_suffix(vector)}.p0", zeros.type, address, _I32(1), mask, zeros)

    return vector(array, at, count), generate


@intrinsic
def store_first(_: Any, array: Any, at: Any, vector: Any, count: Any) -> Any:
    """As `store`, writing at most `count` items, which must be positive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        mask, span = _first_lanes(context, builder, arguments[3], count, vector.lanes)
        address = _address(context, builder, signature, arguments, span)
        address = builder.bitcast(address, arguments[2].type.as_pointer())
        _call(builder, f"llvm.masked.store.{_suffix(vector)}.p0", ir.VoidType(), arguments[2], address, _I32(1), mask)

    return (types.void(array, at, vector, count), generate) if vector.dtype == array.dtype else None


@intrinsic
def transpose(_: Any, array: Any, at: Any, stride: Any) -> Any:
    """Transpose in place the square of vectors that start at a flat index and every `stride` after it."""
    vector = _full_vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        count, access = vector.lanes, vector(array, types.intp)
        starts = [builder.add(arguments[1], builder.mul(arguments[2], cgutils.intp_t(row))) for row in range(count)]
        rows = [_load(context, builder, access, (arguments[0], start)) for start in starts]
        for _ in range(count.bit_length() - 1):
            pairs = list(zip(rows[::2], rows[1::2], strict=True))
            rows = [_shuffle(builder, *pair, list(range(side, 2 * count, 2))) for side in (0, 1) for pair in pairs]
        for start, row in zip(starts, rows, strict=True):
            _store(context, builder, access, (arguments[0], start, row))

    return types.void(array, types.intp, types.intp), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A vector with `value` in every lane. The value's type decides the vector's."""
    vector = _full_vector(types.unliteral(value))
    return vector(value), lambda context, builder, _, arguments: _broadcast(
        context, builder, arguments[0], value, vector
    )


@intrinsic
def like(_: Any, vector: Any, value: Any) -> Any:
    """A vector of the same type as another, with `value` in every lane."""
    return _lanewise(_same, lambda builder, kind, other, values: values, vector, value)


@intrinsic
def join(_: Any, low: Any, high: Any) -> Any:
    """Two vectors as one of twice the lanes."""
    picks = list(range(2 * low.lanes))
    return Vector(low.dtype, len(picks))(low, high), lambda _, builder, __, both: _shuffle(
        builder, both[0], both[1], picks
    )


@intrinsic
def least_half(_: Any, vector: Any) -> Any:
    """Of joined vectors, the smaller in each lane. Any other vector is returned as it is."""
    full = _full_vector(vector.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts = range(0, vector.lanes, full.lanes)
        parts = [_shuffle(builder, arguments[0], arguments[0], list(range(at, at + full.lanes))) for at in starts]
        return _pick("<")(builder, full, parts[0], parts[-1])

    return full(vector), generate


@intrinsic
def lane_numbers(_: Any) -> Any:
    """The int32 vector 0, 1, ..., 15."""
    return _full_vector(types.int32)(), lambda *_: ir.Constant(ir.VectorType(_I32, LANES), list(range(LANES)))


@intrinsic
def lane(_: Any, vector: Any, number: Any) -> Any:
    """One lane of a vector."""
    return vector.dtype(vector, number), lambda _, builder, __, arguments: builder.extract_element(*arguments)


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`, in one step where the processor can."""

    def emit(builder: Any, vector: Vector, *operands: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.{_suffix(vector)}", operands[0].type, *operands)

    return _lanewise(_same, emit, left, right, addend)


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """The square root of each lane."""
    return _lanewise(_same, lambda builder, kind, x: _call(builder, f"llvm.sqrt.{_suffix(kind)}", x.type, x), vector)


def _pick(symbol: str) -> Callable[..., Any]:
    return lambda builder, vector, left, right: builder.select(
        _compare(symbol)(builder, vector, left, right), left, right
    )


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    """The smaller in each lane; `right` where either is NaN."""
    return _lanewise(_same, _pick("<"), left, right)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """The larger in each lane; `right` where either is NaN."""
    return _lanewise(_same, _pick(">"), left, right)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes of `mask` and `otherwise` in the rest. One of the two must be a vector."""
    vector = chosen if isinstance(chosen, Vector) else otherwise

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sides = (_broadcast(context, builder, arguments[i], signature.args[i], vector) for i in (1, 2))
        return builder.select(arguments[0], *sides)

    return vector(mask, chosen, otherwise), generate


@intrinsic
def mask_bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, lane 0 in its lowest bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), cgutils.intp_t)

    return types.intp(mask), generate


@intrinsic
def narrow(_: Any, vector: Any) -> Any:
    """Eight float64 lanes as eight float32 ones."""
    result = Vector(types.float32, vector.lanes)
    return result(vector), lambda context, builder, _, arguments: builder.fptrunc(
        arguments[0], context.get_value_type(result)
    )


@intrinsic
def bits(_: Any, vector: Any) -> Any:
    """The bits of each lane as an integer, or back again. Non-negative floats and their bits sort alike."""
    swapped = {types.float32: types.int32, types.float64: types.int64}
    swapped |= {integer: real for real, integer in swapped.items()}
    result = Vector(swapped[vector.dtype], vector.lanes)
    return result(vector), lambda context, builder, _, arguments: builder.bitcast(
        arguments[0], context.get_value_type(result)
    )


def _fold(builder: Any, kind: Vector, emit: Callable[..., Any], vectors: list[Any]) -> Any:
    """Reduce each of a power of two of vectors to one lane of the result, in a fixed order."""
    run = kind.lanes
    while run > 1:
        if len(vectors) > 1:
            pairs, lanes = list(zip(vectors[::2], vectors[1::2], strict=True)), 2 * vectors[0].type.count
        else:
            pairs, lanes = [(vectors[0], vectors[0])], vectors[0].type.count
        run //= 2
        halves = [[i for i in range(lanes) if i // run % 2 == side] for side in (0, 1)]
        vectors = [emit(builder, kind, *(_shuffle(builder, *pair, half) for half in halves)) for pair in pairs]
    return vectors[0]


def _reduction(vector: Any, emit: Callable[..., Any]) -> Any:
    return vector.dtype(vector), lambda _, builder, __, arguments: builder.extract_element(
        _fold(builder, vector, emit, [arguments[0]]), _I32(0)
    )


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return _reduction(vector, _arithmetic("fadd", "add"))


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """The smallest lane."""
    return _reduction(vector, _pick("<"))


@intrinsic
def least_of_each(_: Any, vectors: Any) -> Any:
    """For a tuple of vectors, a vector of the smallest lane of each. Cheaper than `least` on each in turn."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _fold(builder, vectors.dtype, _pick("<"), cgutils.unpack_tuple(builder, arguments[0]))

    return Vector(vectors.dtype.dtype, vectors.count)(vectors), generate
