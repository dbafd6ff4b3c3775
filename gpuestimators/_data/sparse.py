"""SciPy's and CuPy's sparse matrices as a source of blocks."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuestimators._data.blocks import as_slice, gather, progress, storage_eps
from gpuestimators._device.cpu.device import CPU
from gpuestimators._device.cpu.sparse import CpuSparse
from gpuestimators._device.portable import merge_pairwise, spans
from gpuestimators._device.protocol import Array, Block, Device
from gpuestimators._device.select import device_of
from gpuestimators._device.sparse import SparseMatrix
from gpuestimators._device.sparse_blocks import SparseBlocks
from gpuestimators._math.rows import WIDEST_SUMMARY, Summary

# What an entry takes on a device, with its transposed twin and the temporaries of sorting.
_ENTRY_BYTES = 64
_INDEX_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class SparseRows:
    """`Rows` over a CSR matrix and dense targets and weights, each of which may live on any device."""

    device: Device
    X: Any
    Y: Array
    w: Array | None = None
    verbose: bool = False
    index: NDArray[np.intp] | None = None
    """The rows that count, where they are not all."""

    resident = False
    row_major = False
    sparse = True

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.Y if self.index is None else self.index), self.X.shape[1], self.Y.shape[1]

    @property
    def eps(self) -> float:
        return storage_eps(self.X.dtype)

    def reduce(
        self,
        summarise: Callable[[Device, Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        *,
        copies: bool = False,
        sparse: bool = False,
    ) -> Summary:
        n, p, k = self.shape
        if sparse and not copies:
            device = cast(Device, SparseBlocks(self.device))
            # A block with fewer entries than this would cost more to merge than to summarise.
            budget = max(2 * self.device.block_bytes, 8 * min(p, WIDEST_SUMMARY) ** 2)
            parts = cut(self._lengths(), 8 * (k + 4), budget)
            blocks = (self._block(part) for part in parts)
        else:
            device, parts = self.device, list(spans(n, max(self.device.block_bytes // (8 * (p + k)), 2 * p)))
            blocks = (block._replace(X=block.X.dense()) for block in map(self._block, parts))
        return merge_pairwise((summarise(device, b) for b in progress(blocks, len(parts), self.verbose, device)), merge)

    def take(self, index: slice | NDArray[np.intp]) -> "SparseRows":
        return replace(self, index=(np.arange(len(self.Y)) if self.index is None else self.index)[index], verbose=False)

    def take_targets(self, columns: slice) -> "SparseRows":
        return replace(self, Y=self.Y[:, columns])

    def columns(self) -> Iterator[Array]:
        n, p, _ = self.shape
        X = self.take_targets(slice(0)).whole().X
        for part in spans(p, max(self.device.block_bytes // (8 * n), n)):
            yield X[:, part]

    def targets(self) -> tuple[Array, Array | None]:
        return self._targets(slice(None) if self.index is None else self.index)

    def whole(self) -> Block:
        n, _, k = self.shape
        entries = int(self._lengths().sum())
        purpose = f"Holding {n:,} sparse rows with {entries:,} entries"
        # On the host, SciPy multiplies by the transpose without forming it.
        self.device.reserve(
            _ENTRY_BYTES * entries // (1 + (self.device is CPU)) + 8 * n * k, purpose, "Use fewer rows."
        )
        return self._block(slice(0, n))

    def _lengths(self) -> NDArray[Any]:
        lengths = row_lengths(self.X)
        return lengths if self.index is None else lengths[self.index]

    def _block(self, part: slice) -> Block:
        index = part if self.index is None else as_slice(self.index[part])
        return Block(matrix_on(self.device, self.X, index).canonical(), *self._targets(index))

    def _targets(self, index: slice | NDArray[np.intp]) -> tuple[Array, Array | None]:
        ((Y, w),) = self.device.stream([(gather(self.Y, index), gather(self.w, index))])
        return Y, w


def sparse_blocks(device: Device, X: Any, scratch: int, dense: bool) -> Generator[tuple[slice, Any], None, None]:
    """Yield the rows of X on the device, for a function that needs ``scratch`` bytes a row."""
    for part in cut(row_lengths(X), scratch + dense * 8 * X.shape[1], device.block_bytes):
        matrix = matrix_on(device, X, part)
        yield part, matrix.canonical().dense() if dense else matrix


def row_lengths(X: Any) -> NDArray[Any]:
    indptr = CPU.asarray(X.indptr)
    lengths = np.diff(indptr)
    if indptr[0] != 0 or indptr[-1] > min(len(X.data), len(X.indices)) or lengths.min(initial=0) < 0:
        raise ValueError("X is not a valid sparse matrix: its indptr must rise from 0 to the number of entries.")
    return lengths


def cut(lengths: NDArray[Any], row_bytes: int, budget: int) -> list[slice]:
    """Cut rows of these lengths into runs of about equal cost, which exceeds the budget by at most one row's."""
    if not len(lengths):
        return []
    cost = np.cumsum(lengths * np.int64(_ENTRY_BYTES) + row_bytes)
    marks = np.linspace(0, cost[-1], -(-cost[-1] // budget) + 1)[1:-1].astype(np.int64)
    bounds = np.unique([0, *np.searchsorted(cost, marks), len(lengths)]).tolist()
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def matrix_on(device: Device, X: Any, index: slice | NDArray[np.intp]) -> SparseMatrix:
    """Bring some rows of a CSR matrix to a device."""
    p = X.shape[1]
    with (home := device_of(X.data)).active():
        if not isinstance(index, slice):
            X, index = X[home.asarray(index)], slice(0, len(index))
        indptr = X.indptr[index.start : index.stop + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        indptr = indptr - entries.start
    if max(len(indptr), p) > _INDEX_LIMIT:
        raise ValueError(f"A sparse X may have at most {_INDEX_LIMIT - 1:,} rows at a time, and as many columns.")
    indices = device.asarray(X.indices[entries])
    # Neither library looks, and a product would read or write outside its arrays.
    if len(indices) and not 0 <= int(indices.min()) <= int(indices.max()) < p:
        raise ValueError(f"X is not a valid sparse matrix: it has column indices outside 0 to {p - 1}.")
    ((data,),) = device.stream([(X.data[entries],)])
    return _matrix_type(device)(data.astype(np.float64, copy=False), indices, device.asarray(indptr), p)


def _matrix_type(device: Device) -> type[SparseMatrix]:
    if device is CPU:
        return CpuSparse
    from gpuestimators._device.cuda.sparse import CudaSparse

    return CudaSparse
