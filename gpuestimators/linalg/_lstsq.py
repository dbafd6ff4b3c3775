"""Least squares."""

import warnings
from numbers import Real
from typing import Any

import numpy as np

from gpuestimators._device.composed import flat
from gpuestimators._device.protocol import Array
from gpuestimators._math.lstsq.orthogonal import Doubt
from gpuestimators._math.lstsq.route import least_squares
from gpuestimators.exceptions import ConditioningWarning
from gpuestimators.linalg._arguments import Call, Sides, calling, check_flags, number_array
from gpuestimators.linalg._failures import among

_WARNINGS = {
    Doubt.RANK_DEFICIENT: "The columns of a are linearly dependent{} and l2_regularizer is too small to settle it, so "
    "the solution is the one of smallest norm among many. Raise l2_regularizer, or drop the redundant columns.",
    Doubt.INPUT_ROUNDING: "a is so ill-conditioned{} that the rounding of its stored values may reach the leading "
    "digit of the solution. Raise l2_regularizer, or compute a in a wider dtype.",
    Doubt.INACCURATE: "a is so ill-conditioned{} that the solution may have few correct digits. Raise l2_regularizer.",
    Doubt.OVERFLOW: "The solution is too large for its dtype{}. Rescale a or b.",
}


def lstsq(a: Any, b: Any, l2_regularizer: Any = 0.0, *, fast: bool = True) -> Any:
    """Minimise ‖a x − b‖² + l2_regularizer ‖x‖², for matrices of any shape and rank.

    The answer is that of the stored values in double precision, rounded to their dtype. Where there are many, it is
    the one of smallest norm.

    Parameters
    ----------
    a : array of shape (..., m, n)
    b : array of shape (m,) or (..., m, k)
    l2_regularizer : float or array, default=0.0
        Not negative. It broadcasts with the batch axes.
    fast : bool, default=True
        Solve the normal equations by Cholesky, and move to QR for the members where that would be inaccurate. False
        uses QR from the start, and refines double-precision input to its last digits for up to 16 right-hand sides.

    Returns
    -------
    array of shape (..., n) or (..., n, k)

    Raises
    ------
    ValueError
        Naming the members that hold NaN or infinity.

    Warns
    -----
    ConditioningWarning
        Naming the members that are rank-deficient, other than by columns of zeros, or too ill-conditioned to trust.

    Examples
    --------
    >>> from gpuestimators import linalg
    >>> linalg.lstsq([[1, 0], [1, 1], [1, 2], [1, 3]], [1, 3, 5, 7]).round(9)
    array([1., 2.])
    """
    check_flags(fast=fast)
    with calling(a=a, b=b) as call:
        xp, given = call.xp, call.matrices("a", square=False, copies=0)
        matrices, alpha = _with_penalty(call, given, l2_regularizer)
        sides = Sides(call, matrices.shape)
        x, doubts = least_squares(call.device, flat(matrices), sides.columns, alpha, fast, sides.given.shape[-1])
        if doubts is not None:
            doubts = call.device.to_host(sides.spread(doubts))
            for name, operand in (("a", given), ("b", sides.given)) if (doubts == Doubt.NOT_FINITE).any() else ():
                broken = call.device.to_host(xp.broadcast_to(~xp.isfinite(call.linalg.largest(operand)), sides.batch))
                if broken.any():
                    raise ValueError(f"{name} has NaN or infinity{among(broken)}. Set those rows of a and b to zero.")
            for doubt, message in _WARNINGS.items():
                if (chosen := doubts == doubt).any():
                    warnings.warn(message.format(among(chosen)), ConditioningWarning, stacklevel=2)
        return call.result(sides.restore(x))


def _with_penalty(call: Call, a: Array, l2_regularizer: Any) -> tuple[Array, Array]:
    """Broadcast the matrices with their penalties, and return the latter flat, in float64."""
    xp = call.xp
    if isinstance(l2_regularizer, Real):
        least = most = float(l2_regularizer)
        # CuPy's `full` takes several times as long, and a whole call may take less than half a millisecond.
        alpha = xp.empty(a.shape[:-2])
        alpha.fill(least)
    else:
        alpha = call.device.asarray(number_array(l2_regularizer, "l2_regularizer"))
        if alpha.dtype.kind == "c":
            raise ValueError("l2_regularizer must be real.")
        alpha = call.linalg.convert(alpha, np.float64)
        least, most = (float(alpha.min()), float(alpha.max())) if alpha.size else (0.0, 0.0)
    if not 0 <= least <= most < np.inf:
        raise ValueError(f"l2_regularizer must be finite and not negative, got {most if least >= 0 else least}.")
    if alpha.shape == a.shape[:-2]:
        return a, alpha.reshape(-1)
    try:
        batch = np.broadcast_shapes(a.shape[:-2], alpha.shape)
    except ValueError:
        raise ValueError(
            f"l2_regularizer, of shape {alpha.shape}, does not broadcast with the batch axes of a, of shape {a.shape}."
        ) from None
    if batch != a.shape[:-2]:
        call.reserve(shape := (*batch, *a.shape[-2:]), a.ndim > 2)
        a = xp.broadcast_to(a, shape)
    return a, xp.broadcast_to(alpha, batch).reshape(-1)
