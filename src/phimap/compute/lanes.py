"""A cache line of numbers as one SIMD value inside a fused kernel: 16 float32, or 8 float64.

Such a value takes ``+ - * /`` with its own kind or with numbers, so a kernel reads like the formula
for a single number. LLVM maps it onto whatever registers the CPU has.

A *tile* is a C-ordered float32 array of shape (rows, LANES), with one problem in each column.
`load` and `store` move a tile's row, and `load_at` and `store_at` a piece of any matrix's row,
which is twice as long with AVX-512. Nothing here checks that the row exists.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

from phimap.compute.jit import call_llvm, fused

LANES = 16
PANEL = 6  # rows of a product computed at once: their sums fill 12 of AVX2's 16 registers

# A product keeps four running sums, and needs eight registers at work to run at full speed.
# So each SIMD value takes two registers, which hold one cache line with AVX2 and two with AVX-512.
_LINES_OF_A_PIECE = 1 + ("+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2])

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_TILE = types.Array(types.float32, 2, "C")


class _Lanes(types.Type):
    def __init__(self, dtype: Any, n_lines: int = _LINES_OF_A_PIECE) -> None:
        self.dtype = dtype
        real = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.vector = ir.VectorType(real, n_lines * 32 * LANES // dtype.bitwidth)
        super().__init__(f"phimap.lanes({dtype}, {n_lines})")


_lanes = _Lanes(types.float32, 1)
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _repeated(builder: Any, number: Any, count: int) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(number.type, count)(None), number, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, count)(None))


def _widen(context: Any, builder: Any, value: Any, kind: Any, wanted: _Lanes) -> Any:
    if kind == wanted:
        return value
    return _repeated(builder, context.cast(builder, value, kind, wanted.dtype), wanted.vector.count)


def _kind_among(*kinds: Any) -> _Lanes:
    return next((kind for kind in kinds if isinstance(kind, _Lanes)), _lanes)


def _address(context: Any, builder: Any, tile: Any, row: Any) -> Any:
    data = context.make_array(_TILE)(context, builder, tile).data
    start = builder.gep(data, [builder.mul(row, row.type(LANES))])
    return builder.bitcast(start, _VECTOR.as_pointer())


@intrinsic
def load(typing_context: Any, tile: Any, row: Any) -> Any:
    """Read a row of a tile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, *values), align=4, typ=_VECTOR)

    return _lanes(_TILE, types.intp), generate


@intrinsic
def store(typing_context: Any, tile: Any, row: Any, value: Any) -> Any:
    """Write a row of a tile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, *values[:2]), align=4)

    return types.void(_TILE, types.intp, _lanes), generate


def _piece(context: Any, builder: Any, kind: Any, matrix: Any, i: Any, j: Any) -> tuple[Any, ...]:
    """Give the address of a row's piece, whether it is whole, and which of its lanes exist."""
    array, vector = context.make_array(kind)(context, builder, matrix), _Lanes(kind.dtype).vector
    offset = builder.mul(i, builder.extract_value(array.strides, 0))
    start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
    start = builder.gep(builder.bitcast(start, vector.element.as_pointer()), [j])
    left, index = builder.sub(builder.extract_value(array.shape, 1), j), ir.IntType(32)
    places = ir.VectorType(index, vector.count)(list(range(vector.count)))
    lefts = _repeated(builder, builder.trunc(left, index), vector.count)
    is_whole = builder.icmp_signed(">=", left, left.type(vector.count))
    mask = builder.icmp_signed("<", places, lefts)
    return builder.bitcast(start, vector.as_pointer()), is_whole, mask


@intrinsic
def load_at(typing_context: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Read a contiguous row from column j on. Lanes past its end are 0."""
    kind = _Lanes(matrix.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, is_whole, mask = _piece(context, builder, matrix, *values)
        out, vector = cgutils.alloca_once(builder, kind.vector), kind.vector
        with builder.if_else(is_whole, likely=True) as (whole, cut):
            with whole:
                builder.store(builder.load(address, align=4, typ=vector), out)
            with cut:
                arguments = address, ir.IntType(32)(4), mask, vector(None)
                builder.store(call_llvm(builder, "masked.load", vector, *arguments), out)
        return builder.load(out)

    return kind(matrix, types.intp, types.intp), generate


@intrinsic
def store_at(typing_context: Any, matrix: Any, i: Any, j: Any, value: Any) -> Any:
    """Write a contiguous row from column j on, as far as it goes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, is_whole, mask = _piece(context, builder, matrix, *values[:3])
        with builder.if_else(is_whole, likely=True) as (whole, cut):
            with whole:
                builder.store(values[3], address, align=4)
            with cut:
                arguments = values[3], address, ir.IntType(32)(4), mask
                call_llvm(builder, "masked.store", ir.VoidType(), *arguments)

    return types.void(matrix, types.intp, types.intp, _Lanes(matrix.dtype)), generate


@intrinsic
def zero_for(typing_context: Any, matrix: Any) -> Any:
    """Give zeros in the precision of a matrix."""
    kind = _Lanes(matrix.dtype)
    return kind(matrix), lambda *_: kind.vector(None)


@intrinsic
def width_of(typing_context: Any, matrix: Any) -> Any:
    """Give the number of lanes in the precision of a matrix."""
    count = _Lanes(matrix.dtype).vector.count
    return types.intp(matrix), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def total(typing_context: Any, value: Any) -> Any:
    """Add up the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = values[0].type.element(-0.0)
        name = "vector.reduce.fadd"
        return call_llvm(builder, name, zero.type, zero, *values, fastmath=["reassoc"])

    return value.dtype(value), generate


def _unary(emit: Any) -> Any:
    def define(typing_context: Any, a: Any) -> Any:
        kind = _kind_among(a)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, _widen(context, builder, values[0], a, kind))

        return kind(a), generate

    return intrinsic(define)


def _binary(emit: Any) -> Any:
    def define(typing_context: Any, a: Any, b: Any) -> Any:
        kind = _kind_among(a, b)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, (a, b), strict=True)
            return emit(builder, *(_widen(context, builder, *pair, kind) for pair in pairs))

        return kind(a, b), generate

    return intrinsic(define)


def _define_operator(symbol: Any, instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    overload(symbol)(
        lambda a, b: (lambda a, b: apply(a, b)) if _Lanes in (type(a), type(b)) else None
    )


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in "", "i":
        _define_operator(getattr(operator, _prefix + _name), f"f{_name[-3:]}")

spread = _unary(lambda builder, a: a)
sqrt = _unary(lambda builder, a: call_llvm(builder, "sqrt", a.type, a))
log = _unary(lambda builder, a: call_llvm(builder, "log", a.type, a))
absolute = _unary(lambda builder, a: call_llvm(builder, "fabs", a.type, a))
with_sign = _binary(lambda builder, a, b: call_llvm(builder, "copysign", a.type, a, b))
# A NaN in the first argument stays NaN.
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
smaller = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a))
is_above = _binary(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type))


class Panels(NamedTuple):
    """Where the entries of a sparse square matrix lie, in panels of `PANEL` rows.

    A panel lists each column in which any of its rows has an entry. A dense block then multiplies
    at the speed of BLAS, without its cost per call, and a banded one skips its zeros.
    """

    starts: np.ndarray  # (panels + 1,)      each panel's range in the two arrays below
    columns: np.ndarray  # (listed,)
    slots: np.ndarray  # (listed, PANEL)    each entry's place in a vector of values, or -1

    @classmethod
    def of(cls, size: int, rows: np.ndarray, columns: np.ndarray, slots: np.ndarray) -> "Panels":
        """Arrange entries, each a row, a column and a slot. `size` is a multiple of `PANEL`."""
        listed, place = np.unique(rows // PANEL * size + columns, return_inverse=True)
        table = np.full((len(listed), PANEL), -1, np.int32)
        table[place, rows % PANEL] = slots
        starts = np.searchsorted(listed, np.arange(size // PANEL + 1) * size)
        return cls(starts.astype(np.uint32), (listed % size).astype(np.uint32), table)


@fused
def empty_tile(n_rows: int) -> Any:
    """Give a tile whose rows each lie in one cache line; Numba alone aligns to half of one."""
    room = np.empty((n_rows + 1) * LANES, np.float32)
    start = -np.int64(room.ctypes.data // 4) % LANES
    return room[start : start + n_rows * LANES].reshape(n_rows, LANES)


@fused
def fill(slots: Any, values: Any, out: Any) -> None:
    """Look up the entries of `Panels`, with both `slots` and `out` flattened."""
    for i in range(len(slots)):
        out[i] = values[np.uint32(slots[i])] if slots[i] >= 0 else np.float32(0)


@fused
def multiply(starts: Any, columns: Any, entries: Any, tile: Any, first: int, last: int) -> None:
    """Set the tile's rows `first` to `last`, in whole panels, to those of ``matrix @ tile``."""
    for panel in range(first // PANEL, last // PANEL):
        a = b = c = d = e = f = spread(0)
        for i in range(np.uint64(starts[panel]), np.uint64(starts[panel + 1])):
            x = load(tile, columns[i])
            a += entries[i, 0] * x
            b += entries[i, 1] * x
            c += entries[i, 2] * x
            d += entries[i, 3] * x
            e += entries[i, 4] * x
            f += entries[i, 5] * x
        row = panel * PANEL
        store(tile, row, a)
        store(tile, row + 1, b)
        store(tile, row + 2, c)
        store(tile, row + 3, d)
        store(tile, row + 4, e)
        store(tile, row + 5, f)
