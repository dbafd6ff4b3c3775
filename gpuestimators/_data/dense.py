"""Arrays in host or device memory, memory maps included, as a source of blocks."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuestimators._data.blocks import as_slice, gather, progress, storage_eps
from gpuestimators._device.dtypes import float_dtype
from gpuestimators._device.portable import merge_pairwise, spans
from gpuestimators._device.protocol import Array, Block, Device
from gpuestimators._device.select import device_of
from gpuestimators._math.rows import Summary

# Data that is read where it lies still goes in blocks of this many times `block_bytes`, which keeps sums short.
_LARGEST_BLOCK = 64
_LARGEST_TRANSFER = 2**28


@dataclass(frozen=True)
class DenseRows:
    """`Rows` over arrays of any real dtype, each of which may live on any device."""

    device: Device
    X: Array  # (n, p)
    Y: Array  # (n, k)
    w: Array | None = None
    verbose: bool = False
    index: NDArray[np.intp] | None = None
    """The rows that count, where they are not all."""

    sparse = False

    @property
    def resident(self) -> bool:
        base = self.X
        while isinstance(base, np.ndarray) and not isinstance(base, np.memmap):
            base = base.base
        return device_of(self.X) is self.device and self.index is None and not isinstance(base, np.memmap)

    @property
    def row_major(self) -> bool:
        return bool(self.X.strides[1] == self.X.itemsize)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.X if self.index is None else self.index), self.X.shape[1], self.Y.shape[1]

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
        arrays = self.X, self.Y, self.w
        scratch = 8 * (p + k if copies or self.index is not None else max(k - 1, 0) + (self.w is not None))
        # A block with fewer rows than this would cost more to merge than to summarise.
        parts = list(spans(n, max(_block_rows(self.device, arrays, scratch), 2 * p if copies else p)))
        groups = (tuple(self._rows(array, part) for array in arrays) for part in parts)
        with closing(_stream(self.device, groups, len(parts), self.verbose)) as blocks:
            return merge_pairwise((summarise(self.device, Block(*block)) for block in blocks), merge)

    def take(self, index: slice | NDArray[np.intp]) -> "DenseRows":
        index = as_slice(index if self.index is None else self.index[index])
        if not isinstance(index, slice):
            return replace(self, index=index, verbose=False)
        w = None if self.w is None else self.w[index]
        return DenseRows(self.device, self.X[index], self.Y[index], w)

    def take_targets(self, columns: slice) -> "DenseRows":
        return replace(self, Y=self.Y[:, columns])

    def columns(self) -> Iterator[Array]:
        n, p, _ = self.shape
        parts = list(spans(p, max(self.device.block_bytes // (8 * n), n)))
        groups = ((self._rows(self.X[:, part]).T,) for part in parts)
        for (transposed,) in _stream(self.device, groups, len(parts), self.verbose):
            yield transposed.T

    def targets(self) -> tuple[Array, Array | None]:
        ((Y, w),) = self.device.stream([(self._rows(self.Y), self._rows(self.w))])
        return Y, w

    def whole(self) -> Block:
        (block,) = self.device.stream([(self._rows(self.X), self._rows(self.Y), self._rows(self.w))])
        return Block(*block)

    def _rows(self, array: Array | None, part: slice = slice(None)) -> Any:
        return gather(array, part if self.index is None else as_slice(self.index[part]))


def dense_blocks(device: Device, X: Array, scratch: int) -> Generator[tuple[slice, Array], None, None]:
    """Yield the rows of X on the device, for a function that needs ``scratch`` bytes a row."""
    parts = list(spans(len(X), _block_rows(device, (X,), scratch)))
    with closing(_stream(device, ((X[part],) for part in parts), len(parts), False)) as blocks:
        for part, (block,) in zip(parts, blocks, strict=True):
            yield part, block


def _block_rows(device: Device, arrays: tuple[Array | None, ...], scratch: int) -> int:
    """How many rows of X, which comes first, and the other arrays make a block, given ``scratch`` bytes a row."""
    read = copied = 0
    for array in arrays:
        if array is not None:
            dtype = float_dtype(array.dtype)
            row_bytes = dtype.itemsize * (array.shape[1] if array.ndim == 2 else 1)
            read += row_bytes
            copied += row_bytes if dtype != array.dtype or device_of(array) is not device else 0
    budget = device.block_bytes
    if device_of(arrays[0]) is device:
        return max(min(_LARGEST_BLOCK * budget // max(read, 1), budget // max(scratch + copied, 1)), 1)
    # A device that does not hold X has room to spare, and the bus would idle between small transfers.
    return max(min(min(4 * budget, _LARGEST_TRANSFER) // copied, budget // max(scratch, 1)), 1)


def _stream(device: Device, groups: Iterable[tuple[Array | None, ...]], count: int, verbose: bool) -> Any:
    yield from progress(device.stream(groups), count, verbose, device)
