"""How fused kernels are compiled, and an exponential that their loops can vectorise."""

import math
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

# Not the full fastmath: that would let the compiler delete the checks for NaN and infinity.
_FASTMATH = {"contract", "reassoc", "arcp", "nsz"}
_PACKAGE = Path(__file__).parents[1]


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function to run without the GIL, and cache the machine code on disk."""
    options = {
        "nogil": True,
        "fastmath": _FASTMATH,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
    }
    # Numba notices a change only in the function's own file. It names its cache after the function,
    # so with this mark in the name, a change in a callee's file leads to a new compilation too.
    function.__qualname__ += f"_{_mark_of(Path(function.__code__.co_filename)):08x}"
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return njit(**options)(function)


@cache
def _mark_of(path: Path) -> int:
    """Give a checksum of a file and, if it has compiled code, of phimap's files that it imports."""
    source = path.read_bytes()
    mark, imports = crc32(source), rb"^from phimap\.([\w.]+) import (.*)"
    for module, names in re.findall(imports, source, re.M) if b"@fused" in source else ():
        place = _PACKAGE.joinpath(*module.decode().split("."))
        files = [place / name for name in names.decode().split(", ")] if place.is_dir() else [place]
        for file in files:
            mark = crc32(b"%d" % _mark_of(file.with_suffix(".py")), mark)
    return mark


def call_llvm(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    """Emit a call to one of LLVM's own functions, for the type of its result or its SIMD value."""
    kinds = [value.type for value in values]
    own = next((kind for kind in (result, *kinds) if isinstance(kind, ir.VectorType)), result)
    suffix = f"v{own.count}{own.element.intrinsic_name}" if hasattr(own, "count") else None
    name = f"llvm.{name}.{suffix or own.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, kinds), name)
    return builder.call(function, values, **options)


@intrinsic
def exp(typing_context: Any, x: Any) -> Any:
    """Give ``e**x`` in the precision of x, for a number or a SIMD value in a fused kernel.

    It is free of branches and calls, so loops over it use SIMD. The error is about one unit in
    the last place. Results below the smallest normal number are exactly 0, results near the
    largest are infinite, and NaN stays NaN.
    """
    if not isinstance(kind := getattr(x, "dtype", x), types.Float):
        return None
    info = np.finfo(f"float{kind.bitwidth}")
    bias = info.maxexp - 1
    degree = 7 if kind.bitwidth == 32 else 12

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        real, bits = value.type, ir.IntType(kind.bitwidth)
        bits = bits if x is kind else ir.VectorType(bits, real.count)
        fma = partial(call_llvm, builder, "fmuladd", real)
        # At these ends 2**n has an exponent field of all zeros or all ones: 0 or infinity.
        low, high = real(-bias * math.log(2)), real((bias + 1) * math.log(2))
        clipped = builder.select(builder.fcmp_ordered(">", low, value), low, value)
        clipped = builder.select(builder.fcmp_ordered("<", high, clipped), high, clipped)

        # x = n ln 2 + r, with ln 2 in two parts so that the first product is exact.
        n = call_llvm(builder, "rint", real, builder.fmul(clipped, real(1 / math.log(2))))
        r = fma(n, real(-0.693359375), clipped)
        r = fma(n, real(2.1219444005469058277e-4), r)
        # Estrin's scheme sums the series in pairs, so that few steps wait for each other.
        terms, step = [real(1 / math.factorial(k)) for k in range(1, degree + 1)], r
        while len(terms) > 1:
            pairs = [fma(b, step, a) for a, b in zip(terms[::2], terms[1::2], strict=False)]
            terms, step = pairs + terms[2 * len(pairs) :], builder.fmul(step, step)
        series = fma(terms[0], r, real(1))

        # Adding 2**mantissa leaves the integer n + bias in the low bits.
        exponent = builder.bitcast(builder.fadd(n, real(2.0**info.nmant + bias)), bits)
        power = builder.bitcast(builder.shl(exponent, bits(info.nmant)), real)
        return builder.fmul(series, power)

    return x(x), generate
