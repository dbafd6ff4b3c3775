"""The row primitives of `Device` as plain array operations: all that the CPU has, and the GPU's route to cuBLAS.

Each works through its block in pieces of about ``piece_bytes``, so that no float64 copy of the block is made.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from gpuestimators._device import twofold
from gpuestimators._device.protocol import Array, Block

Summary = TypeVar("Summary")

MEDIAN_ROWS = 31


def spans(length: int, step: int) -> Iterator[slice]:
    """Cut range(length) into the fewest nearly equal slices of at most ``step``."""
    count = -(-length // max(step, 1))
    return (slice(i * length // count, (i + 1) * length // count) for i in range(count))


def merge_pairwise(summaries: Iterable[Summary], merge: Callable[[Summary, Summary], Summary]) -> Summary:
    """Merge in a balanced tree, so that rounding and memory both grow with the logarithm of the count."""
    pending: list[Summary] = []
    for count, summary in enumerate(summaries, 1):
        # As in a binary counter, each trailing zero of the count is a carry.
        for _ in range((count & -count).bit_length() - 1):
            summary = merge(pending.pop(), summary)
        pending.append(summary)
    total = pending.pop()
    while pending:
        total = merge(pending.pop(), total)
    return total


def _pieces(xp: Any, block: Block, k: int, piece_bytes: int) -> Iterator[Block]:
    X, Y, w = block
    for rows in spans(len(X), max(piece_bytes // (8 * (X.shape[1] + k)), min(max(k, 32), 1024))):
        yield Block(X[rows], padded(xp, Y[rows], k), None if w is None else w[rows])


def padded(xp: Any, Y: Array, k: int) -> Array:
    """Fill targets up to k columns with zeros."""
    return Y if Y.shape[1] == k else xp.concatenate([Y, xp.zeros((len(Y), k - Y.shape[1]), Y.dtype)], axis=1)


def median_row(xp: Any, block: Block) -> Array:
    """The column medians of [X Y] over a few evenly spaced rows of positive weight."""
    X, Y, w = block
    step = -(-len(X) // MEDIAN_ROWS)
    rows = xp.arange(0, len(X), step)
    if w is not None:
        rows = rows[w[rows] > 0]
        rows = rows if len(rows) else w.argmax()[None]
    sample = xp.concatenate([X[rows], Y[rows]], axis=1, dtype=xp.float64)
    return xp.sort(sample, axis=0)[len(rows) // 2]


def affine(xp: Any, X: Array, coef: Array, intercept: Array, out: Array, piece_bytes: int) -> bool:
    finite = xp.ones((), dtype=bool)
    for rows in spans(len(X), max(piece_bytes // (8 * sum(coef.shape)), min(*coef.shape, 1024))):
        product = X[rows].astype(xp.float64, copy=False) @ coef
        product += intercept
        out[rows] = product
        finite &= xp.isfinite(out[rows]).all()
    return bool(finite)


def gradient(
    xp: Any, block: Block, origin: Array, coef: Array, level: Array, exact: bool, piece_bytes: int
) -> twofold.Pair:
    p, k = coef.shape
    total = xp.zeros((p + 1, k)), xp.zeros((p + 1, k))
    # The exact route holds about eight arrays the size of its piece.
    for piece in _pieces(xp, block, k, piece_bytes // 8 if exact else piece_bytes):
        total = twofold.add(total, (_exact_gradient if exact else _plain_gradient)(xp, piece, origin, coef, level))
    return total


def _plain_gradient(xp: Any, block: Block, origin: Array, coef: Array, level: Array) -> twofold.Pair:
    X, Y, w = block
    design = X - origin[: len(coef)]
    residual = (Y - origin[len(coef) :]) - (design @ coef + level)
    if w is not None:
        residual *= w[:, None]
    return xp.concatenate([design.T @ residual, xp.ones((1, len(X))) @ residual]), 0.0


def _exact_gradient(xp: Any, block: Block, origin: Array, coef: Array, level: Array) -> twofold.Pair:
    X, Y, w = block
    p = len(coef)
    if w is not None:
        # Slices are cut relative to a column's largest entry, which a row that does not count must not set.
        X, Y = xp.where(w[:, None] > 0, X, origin[:p]), xp.where(w[:, None] > 0, Y, origin[p:])
    with_ones = xp.concatenate([X, xp.ones((len(X), 1))], axis=1)
    design = twofold.SlicedMatrix(xp, twofold.two_sum(with_ones, -xp.append(origin[:p], 0.0)))
    fitted = design.times((-xp.concatenate([coef, level[None]]), 0.0))
    residual = twofold.add(twofold.two_sum(Y.astype(xp.float64), -origin[p:]), fitted)
    if w is not None:
        residual = twofold.scale(residual, w.astype(xp.float64)[:, None])
    return design.transposed_times(residual)
