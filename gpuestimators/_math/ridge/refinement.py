"""Iterative refinement against the rows themselves."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuestimators._device import twofold
from gpuestimators._device.protocol import Array, Block, Device
from gpuestimators._math.centre import Centre
from gpuestimators._math.conditioning import EPS, norms
from gpuestimators._math.ridge.problem import Problem, Solution, keeper, signal

_MOST_STEPS = 12


class Corrector(NamedTuple):
    """An approximate inverse of XᵀWX + alpha I, and the means to judge its corrections."""

    solve: Callable[[Array], Array]
    contraction: float  # a bound on the fraction of the error that one correction leaves
    exact: bool  # whether the gradient needs twice the precision of float64
    scale: Array  # (p,) the weight of each coefficient in an error
    spread: Array  # (p,) and in the answer that the error is relative to; at most ``scale``
    y_norm: Array  # (k,)
    noise: float = 0.0  # a bound on what the first correction adds to the error; see `qr_noise`


class Step(NamedTuple):
    """A correction. Its two norms are those of the worst target, relative to that target's `signal`."""

    coef: Array
    drift: Array  # the mean residual, which corrects the level
    size: float  # with each coefficient weighted by its scale
    energy: float  # with the corrector's matrix as the inner product


def refine(
    problem: Problem, centre: Centre, alpha: float, targets: Any, start: Solution, corrector: Corrector
) -> tuple[Solution, float]:
    """Correct a solution until its error is small enough or stops falling. Return it with that error's estimate."""
    iterate = Iterate(problem, centre, alpha, targets, start, corrector)
    goal = EPS / 4 if problem.polish else problem.promise / 10
    previous, noise = np.inf, corrector.noise
    for _ in range(_MOST_STEPS):
        step = iterate.propose()
        if not step.size < previous / 2:
            return iterate.solution(), step.size
        iterate.advance(step)
        previous, error = step.size + noise, step.size * corrector.contraction + noise
        if error <= goal:
            break
        noise *= corrector.contraction
    return iterate.solution(), error


class Iterate:
    """The model y = ȳ + (x − x̄) · coef + level, with x̄ and ȳ the means rounded to float64, as it is corrected.

    ``probes`` (p + 1, m) start m more columns of ``coef`` and ``level``, whose targets are zero. So they are their own
    errors.
    """

    def __init__(
        self,
        problem: Problem,
        centre: Centre,
        alpha: float,
        targets: Any,
        start: Solution,
        corrector: Corrector,
        probes: Array | None = None,
    ) -> None:
        self.problem, self.alpha, self.targets, self.start, self.corrector = problem, alpha, targets, start, corrector
        p, self.k = start.coef.shape
        self.device = device = keeper(start.device, p * self.k)
        xp = device.xp
        self.weight, mean, remainder = centre.to(device)
        self.scale, self.spread = (device.asarray(weights)[:, None] for weights in (corrector.scale, corrector.spread))
        self.y_norm = device.asarray(corrector.y_norm)
        probes = xp.empty((p + 1, 0)) if probes is None else device.asarray(probes)
        self.coef = xp.concatenate([device.asarray(start.coef), probes[:p]], axis=1)
        self.origin, self.x_remainder = xp.concatenate([mean[:p], mean[p:][targets], 0 * probes[p]]), remainder[:p]
        self.level = xp.concatenate([remainder[p:][targets], probes[p]]) - self.x_remainder @ self.coef
        self.tail = xp.zeros_like(self.coef)  # what rounding took from the coefficients

    def propose(self) -> Step:
        """Read the rows, and return the correction that they ask for."""
        device, xp, k = self.device, self.device.xp, self.k
        sums = self._gradient_at(self.origin, self.level, self.coef, self.targets)
        if self.corrector.noise and self.tail.any():
            origin = xp.concatenate([self.origin[: len(self.coef)], 0 * self.level])
            sums = twofold.add(sums, self._gradient_at(origin, 0 * self.level, self.tail, slice(0)))
        gradient, total = sums[0][:-1], sums[0][-1] * self.problem.fit_intercept
        gradient -= self.x_remainder[:, None] * total
        coef, drift = device.asarray(self.corrector.solve(self.start.device.asarray(gradient))), total / self.weight

        unit = signal(xp, norms(xp, self.spread * self.coef[:, :k]), self.y_norm)
        relative = coef[:, :k] / unit
        energy = (relative * (gradient[:, :k] / unit)).sum(axis=0) + (drift[:k] / unit) * (total[:k] / unit)
        return Step(
            coef, drift, float(((self.scale * relative) ** 2).sum(axis=0).max()) ** 0.5, float(abs(energy).max()) ** 0.5
        )

    def _gradient_at(self, origin: Array, level: Array, coef: Array, targets: Any) -> twofold.Pair:
        """`Device.gradient` over all the rows, with the penalty's."""
        assert self.problem.rows is not None
        device, exact = self.device, self.corrector.exact
        # One transfer serves all three.
        model = device.to_host(device.xp.concatenate([origin, level, coef.ravel()]))
        summarise = partial(_gradient, targets, exact, model, coef.shape[1])
        high, low = map(device.asarray, self.problem.rows.reduce(summarise, twofold.add, sparse=True))
        if exact:
            # Near the answer the data's gradient and the penalty's cancel, so they too meet in twice the precision.
            high[:-1], low[:-1] = twofold.add((high[:-1], low[:-1]), twofold.two_product(coef, -self.alpha))
        else:
            high[:-1] -= self.alpha * coef
        return high, low

    def advance(self, step: Step) -> None:
        # A step that was proposed without the tail makes up for it.
        self.coef, self.tail = twofold.two_sum(self.coef, step.coef + self.tail if self.corrector.noise else step.coef)
        self.level = self.level + step.drift - self.x_remainder @ step.coef

    def solution(self) -> Solution:
        x_mean, y_mean = self.origin[: len(self.coef)], self.origin[len(self.coef) :]
        if self.corrector.exact:
            # The intercept is a small difference of large terms, and belongs to the coefficients before rounding.
            explained = twofold.SlicedMatrix(self.device.xp, (-x_mean[None], 0.0)).times((self.coef, self.tail))
            intercept = twofold.add(explained, (y_mean, self.level))[0][0]
        else:
            intercept = y_mean - x_mean @ self.coef + self.level
        place, k = self.start.device.asarray, self.k
        return replace(self.start, coef=place(self.coef[:, :k]), intercept=place(intercept[:k]))


def _gradient(targets: Any, exact: bool, model: Array, k: int, device: Device, block: Block) -> twofold.Pair:
    p, model = block.X.shape[1], device.asarray(model)
    origin, level, coef = model[: p + k], model[p + k : p + 2 * k], model[p + 2 * k :].reshape(p, k)
    high, low = device.gradient(block._replace(Y=block.Y[:, targets]), origin, coef, level, exact)
    high = device.to_host(high)
    return high, device.to_host(low) if exact else np.zeros_like(high)
