"""Arithmetic that gives the same bits on every machine: exact conversions, powers of two, log2."""

import math

import numpy as np

from daskforest.tree.compiler import inline
from daskforest.tree.simd import Vector, view, where

# Between 2**52 and 2**53 a float's low bits are an integer. That converts in two instructions on any
# CPU, where a true 64-bit vector conversion needs AVX-512.
_BIAS = 2.0**52
_BIAS_BITS = 0x4330000000000000
SUM_BITS = 51  # every sum over a node stays below 2**SUM_BITS, plus one unit of rounding per row

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ONE_BITS = 0x3FF0000000000000
_FRACTION_MASK = 2**52 - 1
LN_2 = 0.6931471805599453
_LOG_SERIES = tuple(2 / (LN_2 * n) for n in range(19, 0, -2))
INFINITY = math.inf


@inline
def to_float(integers: Vector) -> Vector:
    """Exact for 0 <= integer < 2**52."""
    return view(integers | _BIAS_BITS, np.float64) - _BIAS


@inline
def to_integer(floats: Vector) -> Vector:
    """The nearest integer, for 0 <= float < 2**52."""
    return view(floats + _BIAS, np.int64) - _BIAS_BITS


@inline
def exponent_above(value: float) -> int:
    """The least e with value < 2**e, for a normal float that is not negative."""
    return (view(value, np.int64) >> 52) - 1022


@inline
def power_of_two(exponent: int) -> float:
    """2**exponent, held within the range of floats."""
    return view((max(-1000, min(exponent, 1000)) + 1023) << 52, np.float64)


@inline
def log2(values: Vector) -> Vector:
    """The logarithm to within a few units of rounding, and 0 at 0, so that x * log2(x) is too."""
    # Write the value as 2**e * m with m between sqrt(1/2) and sqrt(2). Then ln m = 2 atanh z for
    # z = (m - 1) / (m + 1), and the series in z converges in ten terms.
    bits = view(values, np.int64) + (_ONE_BITS - _SQRT_HALF_BITS)
    mantissa = view((bits & _FRACTION_MASK) + _SQRT_HALF_BITS, np.float64)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    square = z * z
    series = square * _LOG_SERIES[0] + _LOG_SERIES[1]
    for term in _LOG_SERIES[2:]:
        series = series * square + term
    return where(values > 0.0, to_float(bits >> 52) - 1023.0 + z * series, 0.0)
