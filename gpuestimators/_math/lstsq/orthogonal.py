"""Ridge problems by orthogonal transformations, for finite float64 stacks. It answers every member."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpuestimators._device.composed import binary_exponent
from gpuestimators._device.protocol import Array, Device
from gpuestimators._device.twofold import power_of_two
from gpuestimators._math.conditioning import EPS, QR_CONTRACTION, RANK_CUT, condition, norms, qr_noise
from gpuestimators._math.lstsq.refinement import refine, signal
from gpuestimators._math.minimum_norm import MinimumNorm, staircase

# A correction is of use if it leaves at most this part of the error.
_USEFUL = 0.1
# With float64 input the promise is Householder's own error, so only an answer that is losing its last digits is news.
_FEW_DIGITS = 1e-2


class Doubt(IntEnum):
    NONE = 0
    INACCURATE = 1
    INPUT_ROUNDING = 2
    RANK_DEFICIENT = 3
    OVERFLOW = 4
    NOT_FINITE = 5


class Precision(NamedTuple):
    eps: float  # of the input's dtype
    polish: bool  # whether to go on to the last digit

    @property
    def promise(self) -> float:
        """The relative error that an answer must stay below, leaving room for its rounding to the input's dtype."""
        return 1e-9 if self.eps <= EPS else 9e-7

    @property
    def goal(self) -> float:
        return EPS / 4 if self.polish else self.promise / 10

    def wants_refining(self, error: Array, contraction: Array) -> Array:
        return (contraction < _USEFUL) & ((error > self.goal) | self.polish)

    def doubts(self, device: Device, kappa: Array, error: Array, deficient: Array) -> Array:
        where = device.xp.where
        doubts = where(error <= (_FEW_DIGITS if self.eps <= EPS else self.promise), 0, int(Doubt.INACCURATE))
        doubts = where(self.eps * kappa >= 1, int(Doubt.INPUT_ROUNDING), doubts)
        return where(deficient, int(Doubt.RANK_DEFICIENT), doubts)


def solve_orthogonal(device: Device, a: Array, b: Array, alpha: Array, precision: Precision) -> tuple[Array, Array]:
    """Return x (count, n, k) and each member's `Doubt`."""
    xp, (count, m, n) = device.xp, a.shape
    # Scaling by powers of two rounds nothing, and keeps every product below in range.
    y_power = binary_exponent(xp, abs(b).max(axis=1, keepdims=True))
    # Members are only ever scaled up, as scaling down could flush a small column.
    x_power = xp.minimum(binary_exponent(xp, xp.maximum(device.linalg.largest(a), xp.sqrt(alpha))), 0)
    a, b, alpha = xp.ldexp(a, -x_power[:, None, None]), xp.ldexp(b, -y_power), xp.ldexp(alpha, -2 * x_power)
    x, doubts = xp.empty((count, n, b.shape[2])), xp.empty(count, np.int8)
    # A penalty gives full rank to a wide member too, if its n × n factor is affordable.
    tall = (alpha > 0) & (n <= 2 * m) if m < n else xp.ones(count, dtype=bool)
    for solve, chosen in (_solve_tall, tall), (_solve_wide, ~tall):
        if len(members := xp.flatnonzero(chosen)):
            members = slice(None) if len(members) == count else members
            x[members], doubts[members] = solve(device, a[members], b[members], alpha[members], precision)
    return xp.ldexp(x, y_power - x_power[:, None, None]), doubts


def _solve_tall(device: Device, a: Array, b: Array, alpha: Array, precision: Precision) -> tuple[Array, Array]:
    xp, linalg, n = device.xp, device.linalg, a.shape[2]
    root, spread = xp.sqrt(alpha)[:, None], norms(xp, a)
    unit = power_of_two(xp, xp.hypot(spread, root))
    design = a / unit[:, None]
    # Any penalty gives a column of zeros the coefficient 0 that it should have.
    penalty = xp.where(spread > 0, alpha[:, None] / unit / unit, 1.0)[:, :, None]
    # With the penalty's rows first, a heavy penalty is the pivot and cannot swamp the data's share of the answer.
    q, r = linalg.qr(xp.concatenate([xp.sqrt(penalty) * xp.eye(n), design], axis=1))
    kappa = condition(device, r, lower=False)
    x = linalg.solve_triangular(r, q[:, n:].swapaxes(1, 2) @ b, lower=False)
    del q
    error = EPS * kappa * (1 + kappa * (norms(xp, b - design @ x) / signal(xp, x, norms(xp, b))).max(axis=1))

    contraction = QR_CONTRACTION * EPS * kappa
    if len(members := xp.flatnonzero(precision.wants_refining(error, contraction))):
        triangle = r[members]

        def solve(g: Array) -> Array:
            half = linalg.solve_triangular(triangle, g, lower=False, adjoint=True)
            return linalg.solve_triangular(triangle, half, lower=False)

        problem = design[members], b[members], penalty[members]
        contraction = contraction[members]
        x[members], error[members] = refine(
            xp,
            problem,
            x[members],
            solve,
            scale=1.0,
            contraction=contraction,
            goal=precision.goal,
            noise=qr_noise(contraction),
        )
    x /= unit[:, :, None]

    deficient = ~(kappa * RANK_CUT < 1)
    if len(members := xp.flatnonzero(deficient)):
        rows, targets = a[members], b[members]
        if rows.shape[1] > n:
            q, r = linalg.qr(design[members])
            rows, targets = r * unit[members][:, None], q.swapaxes(1, 2) @ targets
        stairs = staircase(device, rows, targets)
        x[members] = MinimumNorm(device, stairs.design, alpha[members]).solve(stairs.targets)[0]
    return x, precision.doubts(device, kappa, error, deficient)


def _solve_wide(device: Device, a: Array, b: Array, alpha: Array, precision: Precision) -> tuple[Array, Array]:
    xp, m = device.xp, a.shape[1]
    stairs = staircase(device, a, b)
    system = MinimumNorm(device, stairs.design, alpha)
    x, dual = system.solve(stairs.targets)
    spread, root, kappa = norms(xp, a), xp.sqrt(alpha)[:, None], system.condition
    scale, noise = xp.hypot(spread, root)[:, :, None], xp.maximum(stairs.dropped, EPS)

    # A perturbation of the design meets the residual alpha · dual, and along a null vector only alpha resists.
    outside = norms(xp, stairs.targets * (xp.arange(m) >= stairs.rank[:, None])[:, :, None])
    pull = stairs.dependent_norm[:, None] * xp.hypot(norms(xp, dual), outside / alpha[:, None])
    reach = stairs.dependent_norm * (pull / signal(xp, scale * x, norms(xp, b))).max(axis=1)
    error = noise * (kappa + xp.where(alpha > 0, reach, 0.0))

    contraction = noise * (1 + (norms(xp, spread[:, :, None]) / root)[:, 0] ** 2)
    if len(members := xp.flatnonzero(precision.wants_refining(error, contraction))):
        design, penalty = stairs.design[members], alpha[members][:, None, None]
        chosen = system if len(members) == len(a) else MinimumNorm(device, design, alpha[members])

        def solve(g: Array) -> Array:
            return (g - chosen.solve(design @ g)[0]) / penalty

        problem, weights = (a[members], b[members], penalty), scale[members]
        x[members], error[members] = refine(
            xp, problem, x[members], solve, scale=weights, contraction=contraction[members], goal=precision.goal
        )
    deficient = (alpha == 0) & (stairs.rank < (spread > 0).sum(axis=1))
    return x, precision.doubts(device, kappa, error, deficient)
