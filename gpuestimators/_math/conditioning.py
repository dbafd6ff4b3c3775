"""Norms and condition estimates, for single matrices and for stacks, real or complex."""

from functools import lru_cache
from typing import Any

import numpy as np

from gpuestimators._device.factorizations import adjoint
from gpuestimators._device.protocol import Array, Device
from gpuestimators._device.twofold import power_of_two

EPS = 2.0**-52
# With t = EPS · κ of an equilibrated Gram matrix, its Cholesky solution is off by at most ERROR_PER_T · t. Continuous
# data stays below 6 t. But equal terms, as scaled or weighted indicators have, all round the same way, and the error
# grows by t for every eight terms in a chain; and `Device.moments` sums chains of up to 512.
ERROR_PER_T = 64.0
# By the same token, exactly singular matrices that factorize have t ≥ 1 / ERROR_PER_T.
T_SINGULAR = 1e-2
# Beyond this, corrections through the factor cannot be relied on to shrink the error.
T_REFINABLE = 1e-3
# Singular values of an equilibrated design below this fraction of the largest are rounding noise. Exactly singular
# designs reach 27 EPS, and NIST's Filip, which has full rank, sits at 1e6 EPS.
RANK_CUT = 1000 * EPS
# A correction through the R of a QR factorization leaves at most this many times EPS · κ of the error.
QR_CONTRACTION = 16.0

_ITERATIONS = 3


def qr_noise(contraction: Any) -> Any:
    """A bound on the error that a first correction through R adds, and which each later one shrinks.

    Rounding a solution to float64 moves it along the strongest directions, and the correction for that spills into the
    weakest, magnified by EPS · κ². So later steps must start from the unrounded solution.
    """
    return contraction * contraction


def norms(xp: Any, a: Array) -> Array:
    """The norms (..., n) of the columns of a (..., m, n), without overflow or underflow on the way."""
    if a.shape[-2] == 0:
        return abs(a).sum(axis=-2)
    size = abs(a)
    unit = power_of_two(xp, size.max(axis=-2, keepdims=True))
    size /= unit
    size *= size
    return xp.sqrt(size.sum(axis=-2)) * unit[..., 0, :]


def largest_singular_value(device: Device, a: Array) -> Array:
    """Estimate ‖a‖₂ from below by power iteration, for a (..., m, n) with entries of moderate size."""
    across = adjoint(a)
    return _growth(device, a, lambda v: across @ (a @ v))


def smallest_singular_value(device: Device, triangle: Array, *, lower: bool) -> Array:
    """Estimate it from above by inverse iteration; 0 for a triangle that is singular or not finite.

    The smallest pivot is no substitute: it misses more than half of the ill-conditioned problems.
    """
    solve = device.linalg.solve_triangular
    growth = _growth(
        device, triangle, lambda v: solve(triangle, solve(triangle, v, lower=lower, adjoint=True), lower=lower)
    )
    return device.xp.where(growth > 0, 1 / growth, 0.0)


def condition(device: Device, triangle: Array, *, lower: bool) -> Array:
    """Estimate the 2-norm condition number of triangles (..., n, n); infinite where there is none."""
    smallest = smallest_singular_value(device, triangle, lower=lower)
    return device.xp.where(smallest > 0, largest_singular_value(device, triangle) / smallest, np.inf)


def gram_condition(device: Device, lower: Array) -> float:
    """The same estimate for the factor that ``device.grams`` gives; infinite or NaN where there is none."""
    powers = device.grams.powers(lower, random_vector(len(lower))[:, 0], _ITERATIONS)
    before, after = (powers * powers).sum(axis=-1)
    return float((after / before).prod() ** 0.25)


def _growth(device: Device, like: Array, apply: Any) -> Array:
    """The square root of the factor by which the last of a few applications lengthens a vector."""
    xp = device.xp
    order = like.shape[-1]
    v = xp.broadcast_to(device.asarray(random_vector(order), like.dtype), (*like.shape[:-2], order, 1))
    for _ in range(_ITERATIONS):
        v = apply(v)
        length = xp.sqrt((abs(v) ** 2 if v.dtype.kind == "c" else v * v).sum(axis=-2, keepdims=True))
        v = v / length
    return xp.sqrt(length[..., 0, 0])


@lru_cache(maxsize=16)
def random_vector(order: int) -> Array:
    # Random, since null vectors of real designs are orthogonal to any regular pattern; seeded, so that fits repeat.
    return np.random.default_rng(order).standard_normal((order, 1))
