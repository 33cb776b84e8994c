"""How fused kernels are compiled, and an exponential that their loops can vectorise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

# Not the full fastmath: that would let the compiler delete the checks for NaN and infinity.
_FASTMATH = {"contract", "reassoc", "arcp", "nsz"}


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function to run without the GIL, and cache the machine code on disk."""
    options = {
        "nogil": True,
        "fastmath": _FASTMATH,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
    }
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return njit(**options)(function)


@intrinsic
def exp(typing_context: Any, x: Any) -> Any:
    """Give ``e**x`` in the precision of x, inside a fused kernel.

    It is free of branches and calls, so loops over it use SIMD. The error is about one unit in
    the last place. Results below the smallest normal number are exactly 0, results near the
    largest are infinite, and NaN stays NaN.
    """
    if not isinstance(x, types.Float):
        return None
    info = np.finfo(f"float{x.bitwidth}")
    bias = info.maxexp - 1
    degree = 7 if x.bitwidth == 32 else 12

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        real, bits = value.type, ir.IntType(x.bitwidth)
        fma = builder.module.declare_intrinsic(
            "llvm.fmuladd", [real], ir.FunctionType(real, [real] * 3)
        )
        rint = builder.module.declare_intrinsic("llvm.rint", [real])
        # At these ends 2**n has an exponent field of all zeros or all ones: 0 or infinity.
        low, high = real(-bias * math.log(2)), real((bias + 1) * math.log(2))
        clipped = builder.select(builder.fcmp_ordered(">", low, value), low, value)
        clipped = builder.select(builder.fcmp_ordered("<", high, clipped), high, clipped)

        # x = n ln 2 + r, with ln 2 in two parts so that the first product is exact.
        n = builder.call(rint, [builder.fmul(clipped, real(1 / math.log(2)))])
        r = builder.call(fma, [n, real(-0.693359375), clipped])
        r = builder.call(fma, [n, real(2.1219444005469058277e-4), r])
        series = real(1 / math.factorial(degree))
        for k in reversed(range(degree)):
            series = builder.call(fma, [series, r, real(1 / math.factorial(k))])

        # Adding 2**mantissa leaves the integer n + bias in the low bits.
        exponent = builder.bitcast(builder.fadd(n, real(2.0**info.nmant + bias)), bits)
        power = builder.bitcast(builder.shl(exponent, bits(info.nmant)), real)
        return builder.fmul(series, power)

    return x(x), generate
