"""Iterative refinement of stacks, with the residual and the gradient in twice the precision of float64."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuestimators._device import twofold
from gpuestimators._device.normal_equations import LEAST_SIGNAL
from gpuestimators._device.protocol import Array
from gpuestimators._math.conditioning import norms

_MOST_STEPS = 12


def signal(xp: Any, scaled_x: Array, y_norm: Array) -> Array:
    """For each member and target, the positive size that its errors are relative to."""
    return xp.maximum(xp.maximum(norms(xp, scaled_x), LEAST_SIGNAL * y_norm), 1e-300)


def refine(
    xp: Any,
    problem: tuple[Array, Array, Array],
    x: Array,
    solve: Callable[[Array], Array],
    *,
    scale: Array,
    contraction: Array,
    goal: float,
    noise: Array | float = 0.0,
) -> tuple[Array, Array]:
    """Correct each member until its error is below ``goal`` or stops falling. Return x and that error's estimate.

    ``problem`` is a, b and the penalties (count, n or 1, 1). ``solve`` is an approximate inverse of aᵀa plus the
    penalties that leaves at most the fraction ``contraction`` of an error, whose entries are weighted by ``scale``.
    ``noise`` is its `qr_noise`, if it has any.
    """
    a, b, penalty = problem
    design, y_norm = twofold.SlicedMatrix(xp, (a, 0.0)), norms(xp, b)
    previous, error, active = xp.full(len(a), np.inf), xp.full(len(a), np.inf), xp.ones(len(a), dtype=bool)
    tail = xp.zeros_like(x)
    for _ in range(_MOST_STEPS):
        residual = twofold.add((b, 0.0), design.times((-x, -tail)))
        # Near the answer the data's gradient and the penalty's cancel, so they too must meet in twice the precision.
        step = solve(twofold.add(design.transposed_times(residual), twofold.scale((x, tail), -penalty))[0])
        size = (norms(xp, scale * step) / signal(xp, scale * x, y_norm)).max(axis=1)
        falling = active & (size < previous / 2)
        x, tail = twofold.add((x, tail), (xp.where(falling[:, None, None], step, 0.0), 0.0))
        error = xp.where(falling, size * contraction + noise, xp.where(active, size, error))
        previous, active, noise = size + noise, falling & (error > goal), noise * contraction
        if not active.any():
            break
    return x, error
