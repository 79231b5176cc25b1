"""How the shape kernels are compiled, and the single-precision logarithm and exponential that they share.

The C library's functions cannot be vectorised; these polynomials can, and are good to about 1e-7.
"""

import math
from typing import Any

import numpy as np
from numba import float32, int32, njit

from gaze_common.kernels import compile_kernel

Single = Any  # a float32 scalar inside a kernel

_OPTIONS: dict[str, Any] = {
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}
_INTERNAL: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}  # compiles sooner; a call from Python would crash
kernel = compile_kernel(**_OPTIONS)  # called from Python
routine = njit(**_INTERNAL)  # called from kernels only
inlined = njit(forceinline=True, **_INTERNAL)  # in vectorised loops

# A Python literal would promote a float32 expression to float64.
ZERO, HALF, ONE, TWO, LN2 = (np.float32(value) for value in (0, 0.5, 1, 2, math.log(2)))
_L1, _L3, _L5, _L7 = (np.float32(2 / math.log(2) / power) for power in (1, 3, 5, 7))
_E1, _E2, _E3, _E4, _E5, _E6 = (np.float32(math.log(2) ** power / math.factorial(power)) for power in range(1, 7))
_ROOT_HALF_BITS = 0x3F3504F3


@inlined
def log2(value: Single) -> Single:
    """Returns log2 of a positive, normal float32."""
    bits = np.float32(value).view(np.int32)
    exponent = int32(bits - _ROOT_HALF_BITS) >> 23
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    z = (mantissa - ONE) / (mantissa + ONE)
    zz = z * z
    return float32(int32(exponent)) + z * (_L1 + zz * (_L3 + zz * (_L5 + zz * _L7)))


@inlined
def exp2(power: Single) -> Single:
    """Returns 2 ** power, for a power between -126 and 127."""
    integer = np.floor(power + HALF)
    f = power - integer
    scale = np.int32((np.int32(integer) + 127) << 23).view(np.float32)
    return scale * (ONE + f * (_E1 + f * (_E2 + f * (_E3 + f * (_E4 + f * (_E5 + f * _E6))))))


@inlined
def exp2_negative(power: Single) -> Single:
    """Returns 2 ** -power, flushed to zero beyond 24 bits: denormal numbers are slow."""
    limit = float32(24)
    return exp2(-min(power, limit)) * float32(power < limit)
