"""Ridge by orthogonal transformations, from a Root summary. It answers every problem."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

from gpuestimators._device.protocol import Array
from gpuestimators._math.conditioning import (
    EPS,
    QR_CONTRACTION,
    RANK_CUT,
    condition,
    largest_singular_value,
    norms,
    qr_noise,
)
from gpuestimators._math.minimum_norm import MinimumNorm, Staircase, staircase
from gpuestimators._math.ridge import problem as doubt
from gpuestimators._math.ridge.problem import Problem, Solution, by_penalty, intercept_of, signal, stored_size
from gpuestimators._math.ridge.refinement import Corrector, refine
from gpuestimators._math.ridge.wide import weaknesses, wide_condition, wide_rounding
from gpuestimators._math.root import Root

# Products of norms between these, and their rounding errors, fit in float64.
_SMALLEST, _LARGEST = 1e-100, 1e100
# With float64 input the promise is Householder's own error, so only an answer that is losing its last digits is news.
_FEW_DIGITS = 1e-2
# A triangle of this order costs little, however few the rows are.
_SMALL_TRIANGLE = 2048


def solve_root(problem: Problem, root: Root) -> Solution:
    solution = by_penalty(problem, _Solver(problem, root if problem.fit_intercept else root.about_zero()))
    assert solution is not None
    return solution


class _Solver:
    """Solves for one penalty at a time, sharing the work that does not depend on it."""

    def __init__(self, problem: Problem, root: Root) -> None:
        self.problem, self.root, self.device, self.xp = problem, root, root.device, root.device.xp
        self.all_spreads = norms(self.xp, root.design)
        self.live = self.xp.flatnonzero(self.all_spreads)
        self.design, self.spread = root.design[:, self.live], self.all_spreads[self.live]
        self.stored = stored_size(self.xp, root.centre, self.all_spreads)[self.live]
        self.y_norm = self.xp.hypot(norms(self.xp, root.targets), root.residual)

    def __call__(self, alpha: float, targets: Any) -> Solution:
        m, p = self.design.shape
        if p == 0:
            return self.solution(self.root.targets[:0, targets], targets, "qr", 1.0)
        return self.wide(alpha, targets) if m < p else self.tall(alpha, targets)

    def tall(self, alpha: float, targets: Any) -> Solution:
        xp, linalg = self.xp, self.device.linalg
        p, b = len(self.live), self.root.targets[:, targets]
        scale = xp.hypot(self.spread, math.sqrt(alpha))
        # With the penalty's rows first, a heavy penalty is the pivot and cannot swamp the data's share of the answer.
        q, r = linalg.qr(xp.concatenate([xp.diag(math.sqrt(alpha) / scale), self.design / scale]))
        kappa = float(condition(self.device, r, lower=False))
        if kappa * RANK_CUT >= 1:
            stairs = self.staircase
            coef, _ = MinimumNorm(self.device, stairs.design, alpha).solve(stairs.targets[:, targets])
            return self.solution(coef, targets, "svd", kappa, doubt.RANK_DEFICIENT)

        scaled = linalg.solve_triangular(r, q[p:].T @ b, lower=False)
        coef = scaled / scale[:, None]
        doubts = doubt.rounding_doubts(self.device, self.problem.eps, r, kappa, self.stored / scale)
        residual = xp.hypot(norms(xp, b - self.design @ coef), self.root.residual[targets])
        error = (
            EPS * kappa * (1 + kappa * float((residual / signal(xp, norms(xp, scaled), self.y_norm[targets])).max()))
        )

        def solve(g: Array) -> Array:
            half = linalg.solve_triangular(r, g / scale[:, None], lower=False, adjoint=True)
            return linalg.solve_triangular(r, half, lower=False) / scale[:, None]

        start = self.solution(coef, targets, "qr", kappa, *doubts)
        contraction = QR_CONTRACTION * EPS * kappa
        solution, error = self.refined(start, error, alpha, targets, solve, contraction, qr_noise(contraction))
        return _owning_up(solution, error, _FEW_DIGITS if self.problem.eps <= EPS else self.problem.promise)

    def wide(self, alpha: float, targets: Any) -> Solution:
        xp, stairs = self.xp, self.staircase
        system = MinimumNorm(self.device, stairs.design, alpha)
        b = stairs.targets[:, targets]
        coef, dual = system.solve(b)
        rank = int(stairs.rank)
        solver = "qr" if rank == len(b) else "svd"
        if alpha == 0:
            return self.solution(coef, targets, solver, math.inf, doubt.RANK_DEFICIENT)

        scale = xp.hypot(self.spread, math.sqrt(alpha))
        row_condition, dependent = weaknesses(self.device, stairs, system, self.spread, alpha)
        kappa = wide_condition(float(largest_singular_value(self.device, self.design / scale)), dependent, alpha)
        rounds = wide_rounding(xp, self.problem.eps, row_condition, self.stored, scale)
        start = self.solution(coef, targets, solver, kappa, *[doubt.INPUT_ROUNDING] * rounds)
        # A perturbation of the design meets the residual alpha · dual, and along a null vector only alpha resists.
        pull = dependent * xp.hypot(norms(xp, dual), xp.hypot(norms(xp, b[rank:]), self.root.residual[targets]) / alpha)
        reach = dependent * float((pull / signal(xp, norms(xp, scale[:, None] * coef), self.y_norm[targets])).max())
        error = max(EPS, float(stairs.dropped)) * (row_condition + reach)

        def solve(g: Array) -> Array:
            return (g - system.solve(stairs.design @ g)[0]) / alpha

        stiffness = math.hypot(float(norms(xp, self.spread[:, None])[0]) / math.sqrt(alpha), 1.0)
        contraction = max(EPS, float(stairs.dropped)) * stiffness * stiffness
        solution, error = self.refined(start, error, alpha, targets, solve, contraction)
        # The p × p triangle corrects where the dual system cannot, if the penalty is enough to make it regular.
        if error > self.problem.goal and len(self.live) <= max(2 * len(b), _SMALL_TRIANGLE):
            return self.tall(alpha, targets)
        return _owning_up(solution, error, self.problem.promise)

    @cached_property
    def staircase(self) -> Staircase:
        design, targets = self.design, self.root.targets
        if len(design) > len(self.live):
            q, r = self.device.linalg.qr(design / self.spread)
            design, targets = r * self.spread, q.T @ targets
        return staircase(self.device, design, targets)

    def solution(self, live_coef: Array, targets: Any, solver: str, kappa: float, *doubts: str) -> Solution:
        coef = self.with_constants(live_coef)
        return Solution(self.device, coef, intercept_of(self.root.centre, coef, targets), solver, kappa, doubts)

    def with_constants(self, live_coef: Array) -> Array:
        coef = self.xp.zeros((len(self.all_spreads), live_coef.shape[1]))
        coef[self.live] = live_coef
        return coef

    def refined(
        self,
        start: Solution,
        error: float,
        alpha: float,
        targets: Any,
        solve: Any,
        contraction: float,
        noise: float = 0.0,
    ) -> tuple[Solution, float]:
        """Refine where that is wanted and can work. Return the solution and its estimated error."""
        problem, xp = self.problem, self.xp
        scale, y_norm = xp.hypot(self.all_spreads, math.sqrt(alpha)), self.y_norm[targets]
        wanted = problem.polish or error > problem.promise / 10
        if wanted and problem.rows is not None and contraction < 0.1 and _can_refine(xp.concatenate([scale, y_norm])):
            corrector = Corrector(
                lambda g: self.with_constants(solve(g[self.live])), contraction, True, scale, scale, y_norm, noise
            )
            return refine(problem, self.root.centre, alpha, targets, start, corrector)
        return start, error


def _owning_up(solution: Solution, error: float, allowed: float) -> Solution:
    if solution.doubts or error <= allowed:
        return solution
    return replace(solution, doubts=(doubt.INACCURATE.format(error, "Raise alpha."),))


def _can_refine(sizes: Array) -> bool:
    """Whether columns of these norms have gradients that fit in float64."""
    return bool(((sizes < _LARGEST) & ((sizes > _SMALLEST) | (sizes == 0))).all())
