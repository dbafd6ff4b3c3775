"""Ridge by a float32 Gram matrix as the preconditioner, refined in float64 to the usual promise.

Convergence proves nothing about rank: where the float32 Gram matrix of a singular design happens to factorize, the
iteration settles on some solution that is not the smallest. So random probes are refined beside the targets, towards
the known answer zero. No correction changes their part along a null vector, so they vanish only if there is none.

The probes bound the error too. With L Lᵀ the rough matrix, each starts as L⁻ᵀ g for a standard normal g. The steps so
far have multiplied every error by some matrix M, so the norm of a probe estimates the Frobenius norm of M L⁻ᵀ. And the
first step measured Lᵀ e for the first error e. The product of the two norms bounds M e.
"""

import numpy as np
from numpy.typing import NDArray

from gpuestimators._device.protocol import Block, Device
from gpuestimators._math.conditioning import T_SINGULAR, random_vector
from gpuestimators._math.gram import Gram, OutOfRangeError, centred_gram, merge_grams, reserve_gram
from gpuestimators._math.ridge.cholesky import Factor, factorize, first_solution
from gpuestimators._math.ridge.problem import Problem, Solution
from gpuestimators._math.ridge.refinement import Iterate
from gpuestimators._math.rows import Rows

_EPS = 2.0**-23
# Mean squares between these leave float32 all its digits.
_SMALLEST, _LARGEST = 1e-24, 1e24
_PROBES = 2
# Along a null vector the rough matrix has only its rounding, at most 1e-3, so a probe starts at over 30 times a
# standard normal number. A pair is below this once in 400,000 draws, and the condition estimate must fail as well.
_VANISHED = 0.05
# Two probes make their bound this many times too small once in a hundred draws at most, and it is seldom sharp.
_MARGIN = 10
# Steps that shrink more slowly, or more of them, cost more than starting again in float64.
_SLOWEST, _MOST_STEPS = 0.25, 8


def gains_from_preconditioning(problem: Problem, rows: Rows) -> bool:
    n, p, k = rows.shape
    passes = 1 if problem.promise > _EPS else 3
    pays = rows.device.rough.pays(n, p, k + _PROBES, passes, rows.row_major)
    return pays and rows.resident and problem.has_one_penalty


def solve_preconditioned(problem: Problem, rows: Rows) -> Solution | None:
    """Solve for one penalty. None unless the answer has converged and the penalised design is shown to be regular."""
    reserve_gram(rows)
    try:
        gram = rows.reduce(_summarise, merge_grams)
        gram = gram if problem.fit_intercept else gram.about_zero()
    except OutOfRangeError:
        return None
    alpha = float(problem.alpha[0])
    factor = factorize(gram.device, gram.xx, alpha)
    if factor is None or _EPS * factor.condition**2 > T_SINGULAR:
        return None
    start, corrector, _ = first_solution(problem, gram, factor, factor.solve(gram.xy), slice(None))

    scale, flat = start.device.to_host(corrector.scale), start.device.to_host(corrector.spread) == 0
    probes = _probes(factor, gram.centre.weight, free=np.append(~flat, problem.fit_intercept))
    iterate = Iterate(problem, gram.centre, alpha, slice(None), start, corrector, probes)

    first_error, last_size, last_left = None, 1.0, np.inf
    for _ in range(_MOST_STEPS):
        iterate.advance(step := iterate.propose())
        coef, level = map(iterate.device.to_host, (iterate.coef, iterate.level))
        # A column that float32 saw as constant, and that gets a coefficient, was only too small for it.
        if coef[flat].any():
            return None
        squares = ((scale[:, None] * coef) ** 2).sum(axis=0) + gram.centre.weight * level**2
        left = float(squares[-_PROBES:].mean()) ** 0.5
        first_error = step.energy if first_error is None else first_error
        if left <= _VANISHED and max(left * first_error, step.size**2 / last_size) <= problem.promise / _MARGIN:
            return iterate.solution()
        if not (step.size <= _SLOWEST * last_size and left <= _SLOWEST * last_left):
            return None
        last_size, last_left = max(step.size, problem.promise), max(left, _VANISHED / 1e6)
    return None


def _probes(factor: Factor, weight: float, free: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Starts for the coefficients and, below them, the level, which are zero where these are not ``free``."""
    device, noise = factor.device, random_vector(_PROBES * len(free)).reshape(-1, _PROBES) * free[:, None]
    coef = device.grams.solve(factor.lower, factor.scale, device.asarray(noise[:-1]), half=True)
    return np.concatenate([device.to_host(coef), noise[-1:] / weight**0.5])


def _summarise(device: Device, block: Block) -> Gram:
    moments = device.rough.moments(block)
    mean_squares = np.append(moments.squares, moments.weight) / len(block.X)
    if not ((mean_squares < _LARGEST) & ((mean_squares > _SMALLEST) | (mean_squares == 0))).all():
        raise OutOfRangeError
    return centred_gram(device, moments)
