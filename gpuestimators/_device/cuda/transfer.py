"""Copies between host and device at the speed of the bus.

One thread cannot fill pinned memory as fast as the bus drains it. So an array goes in small pieces, each of which a
worker converts into a pinned buffer from CuPy's pool and sends on a stream of its own, beside the computing stream.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import cache, cached_property
from typing import Any

import cupy
import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from gpuestimators._device.dtypes import float_dtype
from gpuestimators._device.portable import spans
from gpuestimators._device.protocol import Array

THREADED_BYTES = 2**23
"""Smaller arrays are copied before the threads would have woken."""
# The driver queues a copy this small at once, in less time than CuPy takes to stage it in pinned memory.
_IMMEDIATE_BYTES = 2**16
# The threads take turns at the interpreter lock for each piece, so more threads or smaller pieces are no faster.
_LEAST_PIECE_BYTES, _PIECE_BYTES, _MOST_THREADS = 2**22, 2**24, 12
_GROUPS_AHEAD = 1


def upload(array: NDArray[Any], dtype: np.dtype[Any]) -> Array:
    with closing(_Courier()) as courier:
        return _arrived(courier.upload(array, dtype.newbyteorder("=")), courier.collect())


def _upload_directly(array: NDArray[Any], dtype: np.dtype[Any]) -> Array:
    if not 0 < array.nbytes <= _IMMEDIATE_BYTES:
        return cupy.asarray(np.asarray(array, dtype))
    result = cupy.empty(array.shape, dtype, "F" if array.flags.fnc else "C")
    # The user's array might be pinned, and then be read after the call has returned. A copy is read at once.
    result.set(np.array(array, dtype))
    return result


def download(array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
    if array.nbytes < THREADED_BYTES:
        return array.get(order="A", out=out)
    if out is None and _is_transposed(array):
        return download(array.T).T
    result = np.empty(array.shape, array.dtype) if out is None else out
    with closing(_Courier()) as courier:
        courier.start(courier.receive, result, cupy.ascontiguousarray(array))
        return _arrived(result, courier.collect())


def stream(groups: Iterable[tuple[Array | None, ...]]) -> Iterator[tuple[Any, ...]]:
    """Yield each group on the device, as floats, while the next ones travel."""
    with closing(_Courier()) as courier:
        ahead: deque[tuple[tuple[Any, ...], list[Future[None]]]] = deque()
        for group in groups:
            arrays = tuple(
                None if array is None else courier.upload(array, float_dtype(array.dtype)) for array in group
            )
            ahead.append((arrays, courier.collect()))
            if len(ahead) > _GROUPS_AHEAD:
                yield _arrived(*ahead.popleft())
        while ahead:
            yield _arrived(*ahead.popleft())


class _Courier:
    """Starts transfers, and sees that none outlives it."""

    def __init__(self) -> None:
        self._started: list[Future[None]] = []
        self._collected: list[Future[None]] = []

    @cached_property
    def _copies(self) -> cupy.cuda.Stream:
        return cupy.cuda.Stream(non_blocking=True)

    def upload(self, array: Array, dtype: np.dtype[Any]) -> Array:
        """Return the array on the device, in its own order. It is whole once the collected transfers are done."""
        if not isinstance(array, np.ndarray):
            return cupy.asarray(array, dtype)
        if array.nbytes < THREADED_BYTES:
            return _upload_directly(array, dtype)
        if _is_transposed(array):
            return self.upload(array.T, dtype).T
        result = cupy.empty(array.shape, dtype)
        self.start(self.send, array, result)
        return result

    def start(self, move: Callable[[NDArray[Any], Array], None], host: NDArray[Any], device: Array) -> None:
        # Kernels that are still queued may be writing this memory, or using it under an earlier owner.
        self._copies.wait_event(cupy.cuda.get_current_stream().record())
        flat, offset = device.ravel(), 0
        piece_bytes = min(max(device.nbytes // _MOST_THREADS, _LEAST_PIECE_BYTES), _PIECE_BYTES)
        for piece in _pieces(host, piece_bytes // device.itemsize):
            self._started.append(_workers().submit(move, piece, flat[offset : offset + piece.size]))
            offset += piece.size

    def collect(self) -> list[Future[None]]:
        started, self._started = self._started, []
        self._collected = [transfer for transfer in self._collected if not transfer.done()] + started
        return started

    def close(self) -> None:
        if running := [transfer for transfer in self._collected + self._started if not transfer.cancel()]:
            wait(running)

    def send(self, host: NDArray[Any], device: Array) -> None:
        with device.device, np.errstate(all="ignore"):
            buffer = _pinned(device)
            np.copyto(buffer.reshape(host.shape), host, casting="unsafe")
            device.data.copy_from_host_async(buffer.ctypes.data, buffer.nbytes, self._copies)
            self._copies.record().synchronize()

    def receive(self, host: NDArray[Any], device: Array) -> None:
        with device.device:
            buffer = _pinned(device)
            device.data.copy_to_host_async(buffer.ctypes.data, buffer.nbytes, self._copies)
            self._copies.record().synchronize()
            np.copyto(host, buffer.reshape(host.shape))


@cache
def _workers() -> ThreadPoolExecutor:
    """Starting and joining the threads for each transfer can take longer than moving 100 MB."""
    return ThreadPoolExecutor(min(cpu_count(), _MOST_THREADS), "gpuestimators-transfer")


def _pinned(like: Array) -> NDArray[Any]:
    # Every buffer has the same size, so that the pool never holds more of them than there are threads.
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(_PIECE_BYTES), like.dtype, like.size)


def _pieces(array: NDArray[Any], most: int) -> Iterator[NDArray[Any]]:
    """Cut an array into views of at most ``most`` entries, which follow each other in row-major order."""
    if (row := array.size // len(array)) <= most:
        yield from (array[rows] for rows in spans(len(array), most // row))
    else:
        for part in array:
            yield from _pieces(part, most)


def _is_transposed(array: Array) -> bool:
    return bool(array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1]))


def _arrived(cargo: Any, transfers: list[Future[None]]) -> Any:
    for transfer in transfers:
        transfer.result()
    return cargo
