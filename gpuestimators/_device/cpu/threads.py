"""Our threads beside BLAS's."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from threading import Lock
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

_TURN = Lock()


def turn_at_blas() -> AbstractContextManager[Any]:
    """For tasks that run side by side: let one at a time call a BLAS that has threads of its own.

    Each call would use every core, and OpenBLAS 0.3.28 to 0.3.33 (in NumPy before 2.5) can mix up two calls' results.
    """
    return _TURN if blas_threads() > 1 else nullcontext()


def blas_threads() -> int:
    """The limit by which users, joblib and Dask say how many cores a process may have."""
    return max((library["num_threads"] for library in _blas().info()), default=1)


@cache
def _blas() -> ThreadpoolController:
    # Finding the libraries can take longer than a small fit.
    return ThreadpoolController().select(user_api="blas")


def run_ahead(jobs: Iterable[Callable[[], Result]], helpers: int) -> Generator[Result, None, None]:
    """Yield each job's result, while no more than the next ``helpers`` jobs run. They must not call BLAS."""
    if not helpers:
        yield from (job() for job in jobs)
        return
    with ThreadPoolExecutor(helpers, "gpuestimators-ahead") as threads:
        running: deque[Future[Result]] = deque()
        for job in jobs:
            running.append(threads.submit(np.errstate(all="ignore")(job)))
            if len(running) > helpers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
