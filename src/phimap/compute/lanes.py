"""Sixteen float32 problems side by side, as one SIMD value inside a fused kernel.

A *tile* is a C-ordered float32 array of shape (rows, LANES), with one problem in each column.
`load` gives a row as a value that takes ``+ - * /`` with its own kind or with numbers, so a kernel
reads like the formula for a single problem. LLVM maps it onto whatever registers the CPU has.
Nothing here checks bounds.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from phimap.compute.jit import fused

LANES = 16
PANEL = 6  # rows of a product computed at once: their sums fill 12 of AVX2's 16 registers

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_TILE = types.Array(types.float32, 2, "C")


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("phimap.lanes")


_lanes = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number, index = context.cast(builder, value, kind, types.float32), ir.IntType(32)
    first = builder.insert_element(_VECTOR(None), number, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, LANES)(None))


def _address(context: Any, builder: Any, tile: Any, row: Any) -> Any:
    data = context.make_array(_TILE)(context, builder, tile).data
    start = builder.gep(data, [builder.mul(row, row.type(LANES))])
    return builder.bitcast(start, _VECTOR.as_pointer())


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    shape = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values, **options)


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


@intrinsic
def total(typing_context: Any, value: Any) -> Any:
    """Add up the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = ir.FloatType()(-0.0)
        return _call(builder, "vector.reduce.fadd", zero.type, zero, *values, fastmath=["reassoc"])

    return types.float32(_lanes), generate


def _unary(emit: Any) -> Any:
    def define(typing_context: Any, a: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, _widen(context, builder, values[0], a))

        return _lanes(a), generate

    return intrinsic(define)


def _binary(emit: Any) -> Any:
    def define(typing_context: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            left, right = values
            return emit(
                builder, _widen(context, builder, left, a), _widen(context, builder, right, b)
            )

        return _lanes(a, b), generate

    return intrinsic(define)


def _define_operator(symbol: Any, instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _lanes in (a, b) else None)


for _name in ("add", "sub", "mul"):
    _define_operator(getattr(operator, _name), f"f{_name}")
    _define_operator(getattr(operator, f"i{_name}"), f"f{_name}")
_define_operator(operator.truediv, "fdiv")

spread = _unary(lambda builder, a: a)
sqrt = _unary(lambda builder, a: _call(builder, "sqrt", _VECTOR, a))
log = _unary(lambda builder, a: _call(builder, "log", _VECTOR, a))
# A NaN in the first argument stays NaN.
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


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
