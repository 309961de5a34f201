"""Work spread over all cores. Threads are enough: decoding, warping and FFTs all release the interpreter."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import RLock
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_blas_lock = RLock()
_blas_holds: list[object] = []
_blas_limit = ExitStack()
_thread_pools = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """After each small product, BLAS's own threads spin on the cores that ours need. Holds may overlap in any order."""
    with _blas_lock:
        if not _blas_holds:
            _blas_limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _blas_holds.append(None)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_holds.pop()
            if not _blas_holds:
                _blas_limit.close()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order. Only a few items are drawn ahead, which bounds both memory and the wait after Ctrl-C."""
    pool = ThreadPoolExecutor(CORES)
    ahead: deque[Future[Result]] = deque()
    with one_blas_thread():
        try:
            for item in items:
                ahead.append(pool.submit(work, item))
                if len(ahead) > 2 * CORES:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
