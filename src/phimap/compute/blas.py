"""BLAS for row-major arrays, without the GIL, from Python or from a fused kernel.

SciPy's Python wrappers hold the GIL, so these call its Cython entry points. Each is registered
as a named symbol that is resolved when the machine code loads, which keeps callers cacheable.

Matrices are float32 or float64, all of one type, with contiguous rows; they may be slices of a
larger matrix. Triangular and symmetric ones use their lower triangle and ignore the rest. Fortran
sees every matrix transposed, so sides, triangles and operand order are mirrored below.
"""

from typing import Any

import numpy as np
import scipy
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from phimap.compute.jit import fused

for _name in (prefix + name for name in ("gemm", "syrk", "trmm", "trsm") for prefix in "sd"):
    _address = get_cython_function_address("scipy.linalg.cython_blas", _name)
    binding.add_symbol(f"phimap_{_name}", _address)

_IS_ILP64 = scipy.show_config("dicts")["Build Dependencies"]["blas"].get("cython blas ilp64")
_INTEGER = types.int64 if _IS_ILP64 else types.int32

_N, _T, _L, _R, _U = (np.uint8(ord(letter)) for letter in "NTLRU")


@intrinsic(prefer_literal=True)
def _fortran(typing_context: Any, name: Any, arguments: Any) -> Any:
    """Call a routine with every argument by reference.

    A matrix stands for two arguments: its address and its leading dimension.
    """
    if not isinstance(name, types.StringLiteral):
        return None
    (real,) = {kind.dtype for kind in arguments if isinstance(kind, types.Array)}
    symbol = f"phimap_{'s' if real.bitwidth == 32 else 'd'}{name.literal_value}"

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def reference(value: Any, kind: Any, wanted: Any) -> Any:
            return cgutils.alloca_once_value(builder, context.cast(builder, value, kind, wanted))

        pointers = []
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(kind, types.Array):
                matrix = context.make_array(kind)(context, builder, value)
                lead = builder.sdiv(builder.extract_value(matrix.strides, 0), matrix.itemsize)
                # A single or empty row may have any stride, but BLAS checks it all the same.
                for least in (builder.extract_value(matrix.shape, 1), lead.type(1)):
                    lead = builder.select(builder.icmp_signed("<", lead, least), least, lead)
                pointers += [matrix.data, reference(lead, types.intp, _INTEGER)]
            elif isinstance(kind, types.Float):
                pointers.append(reference(value, kind, real))
            else:
                wanted = types.uint8 if kind == types.uint8 else _INTEGER
                pointers.append(reference(value, kind, wanted))
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        routine = cgutils.get_or_insert_function(builder.module, shape, symbol)
        builder.call(routine, [builder.bitcast(p, cgutils.voidptr_t) for p in pointers])

    return types.void(name, arguments), generate


@fused
def gemm(
    alpha: float, a: Any, a_transposed: bool, b: Any, b_transposed: bool, beta: float, out: Any
) -> None:
    """Set ``out = alpha·op(a)·op(b) + beta·out``."""
    inner = a.shape[0] if a_transposed else a.shape[1]
    op_a, op_b = _T if a_transposed else _N, _T if b_transposed else _N
    rows, columns = out.shape
    _fortran("gemm", (op_b, op_a, columns, rows, inner, float(alpha), b, a, float(beta), out))


@fused
def syrk(alpha: float, a: Any, transposed: bool, beta: float, out: Any) -> None:
    """Set the lower triangle of ``out = alpha·op(a)·op(a)ᵀ + beta·out``."""
    inner = a.shape[0] if transposed else a.shape[1]
    op = _N if transposed else _T
    _fortran("syrk", (_U, op, len(out), inner, float(alpha), a, float(beta), out))


@fused
def trsm(lower: Any, transposed: bool, on_right: bool, b: Any) -> None:
    """Multiply b in place by ``op(lower)⁻¹``, from the left or from the right."""
    side, op = _L if on_right else _R, _T if transposed else _N
    _fortran("trsm", (side, _U, op, _N, b.shape[1], b.shape[0], 1.0, lower, b))


@fused
def trmm(lower: Any, transposed: bool, on_right: bool, b: Any) -> None:
    """Multiply b in place by ``op(lower)``, from the left or from the right."""
    side, op = _L if on_right else _R, _T if transposed else _N
    _fortran("trmm", (side, _U, op, _N, b.shape[1], b.shape[0], 1.0, lower, b))


@fused
def mirror(a: Any) -> None:
    """Copy the lower triangle onto the upper, a cache line at a time."""
    n = len(a)
    for start in range(0, n, 8):
        whole = start if start + 8 <= n else 0
        for j in range(whole):
            for i in range(8):
                a[np.uint64(j), np.uint64(start + i)] = a[np.uint64(start + i), np.uint64(j)]
        for i in range(start, min(start + 8, n)):
            for j in range(whole, i):
                a[j, i] = a[i, j]
