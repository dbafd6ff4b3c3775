"""Dask arrays as a source of blocks. Each chunk is summarised where it lies, and only summaries travel."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from operator import methodcaller
from threading import Semaphore
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray
from tqdm.dask import TqdmCallback

from gpuestimators._data.blocks import as_columns, as_slice, storage_eps
from gpuestimators._data.dense import DenseRows
from gpuestimators._data.lazy import delayed_result, is_dask, keys_of, new_name
from gpuestimators._data.local import choose_device, local_rows
from gpuestimators._data.rowwise import RowMap
from gpuestimators._data.validation import NO_WEIGHT, check_features, check_weights, real_array
from gpuestimators._device import select
from gpuestimators._device.cpu.device import CPU
from gpuestimators._device.cpu.threads import turn_at_blas
from gpuestimators._device.portable import merge_pairwise
from gpuestimators._device.protocol import Array, Block, Device
from gpuestimators._math.rows import Summary

_FAN_IN = 8
# One task uploads while another computes. Any more threads on a GPU would only fill its memory with blocks.
_TASKS_PER_GPU = 2


class Chunk(NamedTuple):
    """Keys of tasks, or host arrays, for some rows, and the positions among them that count."""

    X: Any
    Y: Any
    w: Any
    length: int
    positions: Any  # a range or an array, not empty


@dataclass(frozen=True)
class ClusterRows:
    """`Rows` on whichever scheduler Dask is set to use. ``device`` is this process's, which solves the summaries."""

    device: Device
    chunks: tuple[Chunk, ...]
    arrays: tuple[Array, ...]
    """The Dask arrays to which the keys belong."""
    widths: tuple[int, int]
    """Of the chunks of X and of Y."""
    target_columns: range
    eps: float
    spec: str
    """The ``device`` parameter, which each worker resolves for itself."""
    fitting: bool
    verbose: bool
    allow_all_zero: bool

    resident = False
    row_major = False
    sparse = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return sum(len(chunk.positions) for chunk in self.chunks), self.widths[0], len(self.target_columns)

    def reduce(
        self,
        summarise: Callable[[Device, Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        *,
        copies: bool = False,
        sparse: bool = False,
    ) -> Summary:
        job = methodcaller("reduce", summarise, merge, copies=copies, sparse=sparse)
        leaf = partial(_summarise, job, self.spec, self.fitting, self.widths, self.target_columns)
        leaves, merges = new_name("summarise"), new_name("merge")
        tasks: dict[Any, Any] = {(leaves, i): (leaf, *chunk) for i, chunk in enumerate(self.chunks)}
        # The tree follows the chunks and not the workers, so a task that is lost and run again changes no bit.
        level = list(tasks)
        while len(level) > _FAN_IN:
            groups = [level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN)]
            level = [(merges, len(tasks) + i) for i in range(len(groups))]
            tasks |= {key: (partial(_merge, merge), *group) for key, group in zip(level, groups, strict=True)}
        tasks[merges] = partial(_merge, merge), *level
        summary, any_weight = _compute(delayed_result(merges, tasks, self.arrays), self.verbose)
        if not (any_weight or self.allow_all_zero):
            raise ValueError(NO_WEIGHT)
        return _moved(summary, self.device.algebra(*self.shape[1:]))

    def take(self, index: slice | NDArray[np.intp]) -> "ClusterRows":
        starts = np.cumsum([0, *(len(chunk.positions) for chunk in self.chunks)])
        index = np.arange(*index.indices(starts[-1])) if isinstance(index, slice) else index
        owners = np.searchsorted(starts, index, side="right") - 1
        taken = []
        for first, last in pairwise([0, *(np.flatnonzero(np.diff(owners)) + 1), len(index)]):
            chunk, local = self.chunks[owners[first]], index[first:last] - starts[owners[first]]
            run = as_slice(local)
            positions = chunk.positions[run] if isinstance(run, slice) else np.asarray(chunk.positions)[run]
            taken.append(chunk._replace(positions=positions))
        return replace(self, chunks=tuple(taken), verbose=False, allow_all_zero=True)

    def take_targets(self, columns: slice) -> "ClusterRows":
        return replace(self, target_columns=self.target_columns[columns])

    def columns(self) -> Iterator[Array]:
        return DenseRows(self.device, *self.whole()).columns()

    def targets(self) -> tuple[Array, Array | None]:
        return self.whole()[1:]

    def whole(self) -> Block:
        """Fetch the rows. Only the solvers for wide data ask, and there the rows are smaller than their summary."""
        X, Y, w = zip(*self.reduce(_on_host, list.__add__), strict=True)
        join = self.device.asarray
        return Block(
            join(np.concatenate(X)), join(np.concatenate(Y)), None if w[0] is None else join(np.concatenate(w))
        )


def cluster_rows(
    X: Array, y: Array, w: Array | None, *, spec: str, fitting: bool, verbose: bool, allow_all_zero: bool
) -> ClusterRows:
    """Pair the chunks of X, whose sizes are known, with the same rows of y and w, however those are held."""
    lengths, p, k = X.chunks[0], X.shape[1], math.prod(y.shape[1:])
    arrays = [_aligned(array, lengths) for array in (X, y, w)]
    parts = zip(*(_cut(array, lengths) for array in arrays), lengths, map(range, lengths), strict=True)
    chunks = tuple(chunk for chunk in map(Chunk._make, parts) if chunk.length)
    # This process needs no GPU, whatever its workers have.
    cost = np.inf if spec != "auto" else select.work(max(lengths), p + k, p)
    device = select.for_applying(spec, select.device_of(X._meta), cost)
    lazy, eps = tuple(filter(is_dask, arrays)), storage_eps(X.dtype)
    return ClusterRows(device, chunks, lazy, (p, k), range(k), eps, spec, fitting, verbose, allow_all_zero)


def map_chunks(row_map: RowMap, X: Array) -> Array:
    """Apply a function of rows lazily."""
    axes = {"k": row_map.width} if row_map.width else {}
    home = select.device_of(X._meta) if row_map.numeric else CPU
    meta = home.xp.empty((0,) * (1 + len(axes)), row_map.result_dtype)
    task, name = partial(_apply, row_map, X.shape[1]), new_name("predict")
    return da.blockwise(task, ("i", *axes), X, "ij", new_axes=axes, meta=meta, align_arrays=False, name=name)


def _apply(row_map: RowMap, width: int, row_of_chunks: list[Array]) -> Array:
    X = check_features(row_of_chunks[0], least_rows=0)
    _require_shape(X, (X.shape[0], width), "X")
    with _turn_on(row_map.device_for(X).name):
        return row_map(X)


def _turn_on(device_name: str) -> AbstractContextManager[Any]:
    return turn_at_blas() if device_name == CPU.name else _turn_on_gpu(device_name)


@cache
def _turn_on_gpu(device_name: str) -> Semaphore:
    return Semaphore(_TASKS_PER_GPU)


def _aligned(array: Any, lengths: tuple[int, ...]) -> Any:
    return array.rechunk({0: lengths}) if is_dask(array) else array


def _cut(array: Array | None, lengths: tuple[int, ...]) -> list[Any]:
    if array is None:
        return [None] * len(lengths)
    return keys_of(array) if is_dask(array) else np.split(CPU.asarray(array), np.cumsum(lengths[:-1], dtype=np.intp))


def _summarise(
    job: Any, spec: str, fitting: bool, widths: tuple[int, int], columns: range, *chunk: Any
) -> tuple[Any, bool]:
    """On a worker: one chunk's summary on the host, and whether any of its rows has weight."""
    X, Y, w, length, positions = chunk
    X, Y = check_features(X, least_rows=0), as_columns(real_array(Y, "y"))
    _require_shape(X, (length, widths[0]), "X")
    _require_shape(Y, (length, widths[1]), "y")
    Y = Y[:, columns.start : columns.stop]
    w = check_weights(w, len(Y), allow_all_zero=True)
    rows = local_rows(choose_device(spec, X, Y.shape[1], fitting), X, Y, w)
    if not isinstance(positions, range):
        rows = rows.take(positions)
    elif len(positions) < len(Y):
        rows = rows.take(slice(positions.start, positions.stop))
    with select.device_of(w).active():
        any_weight = w is None or bool(w.max() > 0)
    with _turn_on(rows.device.name), rows.device.active():
        return _moved(job(rows), CPU), any_weight


def _require_shape(chunk: Any, shape: tuple[int, int], name: str) -> None:
    if chunk.shape != shape:
        raise ValueError(
            f"A chunk of {name} has shape {chunk.shape}, but Dask has recorded {shape}. Call compute_chunk_sizes()."
        )


def _merge(merge: Any, *parts: tuple[Any, bool]) -> tuple[Any, bool]:
    summaries, any_weight = zip(*parts, strict=True)
    with turn_at_blas(), CPU.active():
        return merge_pairwise(summaries, merge), any(any_weight)


def _moved(summary: Any, device: Device) -> Any:
    if hasattr(summary, "to"):
        return summary.to(device)
    if type(summary) in (tuple, list):
        return type(summary)(_moved(part, device) for part in summary)
    return summary


def _on_host(device: Device, block: Block) -> list[tuple[Array | None, ...]]:
    return [tuple(None if array is None else device.to_host(array) for array in block)]


def _compute(task: Any, verbose: bool) -> Any:
    if not verbose:
        return task.compute()
    if client := getattr(dask.base.get_scheduler(), "__self__", None):
        from distributed import progress

        progress(future := client.compute(task))
        return future.result()
    with TqdmCallback(unit="task", desc="dask"):
        return task.compute()
