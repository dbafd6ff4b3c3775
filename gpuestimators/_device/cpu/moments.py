"""The moments of a block by BLAS, in float64 or, as a preconditioner, in float32."""

from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from itertools import cycle, islice

import numpy as np
from numpy.typing import DTypeLike

from gpuestimators._device.cpu.threads import blas_threads, run_ahead
from gpuestimators._device.portable import merge_pairwise, spans
from gpuestimators._device.protocol import Array, Block, Moments

# BLAS sums a few hundred rows at a time and adds up these sums, so a slab of this many rows makes no long chain.
_SLAB_ROWS = 4096
# A slab of this size is still in cache when BLAS reads what NumPy has just written.
_SLAB_BYTES = 2**21
# This many slabs are added in a chain, and such runs pairwise.
_RUN_SLABS = 32
# Up to this many targets, and one more for every eight features, their products with each other save a second call.
_FEW_TARGETS = 16
# Rows of up to this many values are too short for NumPy's inner loops, and for BLAS to share between threads.
_NARROW = 48
_PIECE_ROWS = 128
# A thread that fills slabs needs this many to repay its buffer, and this many cores not to get in BLAS's way.
_HELPER_SLABS, _HELPER_CORES, _MOST_HELPERS = 4, 4, 3


def moments(block: Block, origin: Array, dtype: DTypeLike) -> Moments:
    X, Y, _ = block
    p, k = X.shape[1], Y.shape[1]
    head = 1 + p + (k if k <= _FEW_TARGETS + p // 8 else 0)
    most = min(_SLAB_ROWS, _SLAB_BYTES // (np.dtype(dtype).itemsize * head))
    # With very many targets a slab has fewer rows, but enough that adding up slabs costs less than forming them.
    step = min(max(most * min(8 * head, 1 + p + k) // (1 + p + k), 4 * p), len(X))
    square = np.empty((head, head), dtype)

    def of_run(run: Iterable[Array]) -> Array:
        """Z[:, :head]ᵀ Z for Z = √w [1, X − origin, Y − origin], and below it the squares of the other columns."""
        sums = np.zeros((head + 1, 1 + p + k))
        for Z in run:
            left, right = Z[:, :head], Z[:, head:]
            sums[:-1, :head] += _square(left, square)
            if right.size:
                sums[:-1, head:] += left.T @ right
                sums[-1, head:] += np.einsum("ij,ij->j", right, right)
        return sums

    with closing(_fill_slabs(block, origin, dtype, step)) as slabs:
        runs = (islice(slabs, _RUN_SLABS) for _ in spans(len(X), step * _RUN_SLABS))
        total = merge_pairwise(map(of_run, runs), np.ndarray.__iadd__)
    squares = np.concatenate([total.diagonal()[1:head], total[-1, head:]])
    return Moments(origin, float(total[0, 0]), total[0, 1:], squares, total[1 : 1 + p, 1:])


def _fill_slabs(block: Block, origin: Array, dtype: DTypeLike, step: int) -> Generator[Array, None, None]:
    """NumPy fills a slab on one core, which with many cores takes longer than the product. So the two overlap."""
    parts = list(spans(len(block.X), step))
    # A small block has no use for helpers, and asking BLAS about its threads can take longer than the fit.
    if helpers := min(len(parts) // _HELPER_SLABS, _MOST_HELPERS):
        helpers = min(helpers, blas_threads() // _HELPER_CORES)
    slabs = cycle([_Slab(block, origin, dtype, step) for _ in range(helpers + 1)])
    return run_ahead((partial(next(slabs).fill, rows) for rows in parts), helpers)


class _Slab:
    """One buffer for √w [1, X − origin, Y − origin]."""

    def __init__(self, block: Block, origin: Array, dtype: DTypeLike, most_rows: int) -> None:
        by_column = abs(block.X.strides[0]) < abs(block.X.strides[1])
        self.block, self.origin = block, origin
        self.buffer = np.zeros((most_rows, 1 + len(origin)), dtype, order="F" if by_column else "C")
        # Narrow rows are shifted as one contiguous run, targets and all. Other rows may have very many targets to skip.
        narrow = len(origin) < _NARROW and not by_column
        repeats, shifted = (most_rows, origin) if narrow else (1, origin[: block.X.shape[1]])
        # The origin of a float32 summary is a stored value, so for a float32 X this rounds nothing.
        self.shift = np.full((repeats, 1 + len(shifted)), np.append(0.0, shifted), dtype)

    def fill(self, rows: slice) -> Array:
        (X, Y, w), Z = self.block, self.buffer[: rows.stop - rows.start]
        p = X.shape[1]
        if X.itemsize <= Z.itemsize:
            # A copy and a subtraction in place take about half the time of one subtraction into the buffer.
            Z[:, 1 : 1 + p] = X[rows]
            Z[:, : self.shift.shape[1]] -= self.shift[: len(Z)]
        else:
            np.subtract(X[rows], self.origin[:p], out=Z[:, 1 : 1 + p])
        Z[:, 0] = 1
        np.subtract(Y[rows], self.origin[p:], out=Z[:, 1 + p :])
        if w is not None:
            Z *= np.sqrt(w[rows, None], dtype=np.float64).astype(Z.dtype, copy=False)
        return Z


def _square(Z: Array, out: Array) -> Array:
    """ZᵀZ, exactly symmetric."""
    n, width = Z.shape
    if width > _NARROW or n < 8 * _PIECE_ROWS:
        return np.matmul(Z.T, Z, out=out)
    # BLAS has a quick way for small general products, but NumPy sends the square of an array to SYRK. So the first
    # column is left out of one factor.
    pieces, rest = Z[n % _PIECE_ROWS :].reshape(-1, _PIECE_ROWS, width), Z[: n % _PIECE_ROWS]
    out[1:] = (pieces[..., 1:].mT @ pieces).sum(axis=0) + rest[:, 1:].T @ rest
    out[0, 0], out[0, 1:] = (Z[:, 0] ** 2).sum(), out[1:, 0]
    return (out + out.T) / 2
