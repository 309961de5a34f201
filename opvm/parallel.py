"""Work spread over all cores. Threads are enough: decoding, warping and FFTs all release the interpreter."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Event, RLock
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_is_on_one_core = ContextVar("is_on_one_core", default=False)
_blas_lock = RLock()
_blas_holds: list[object] = []
_blas_limit = ExitStack()
_thread_pools = cache(ThreadpoolController)
_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)
_halts: ContextVar[ExitStack | None] = ContextVar("halts", default=None)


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


@contextmanager
def on_one_core() -> Iterator[None]:
    """For a cluster's worker, whose other cores have tasks of their own."""
    token = _is_on_one_core.set(True)
    try:
        with one_blas_thread():
            yield
    finally:
        _is_on_one_core.reset(token)


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order. Only a few items are drawn ahead, which bounds both memory and the wait after Ctrl-C."""
    if _is_on_one_core.get():
        yield from map(work, items)
        return
    abandoned = Event()
    pool = ThreadPoolExecutor(CORES, initializer=_abandoned.set, initargs=(abandoned,))
    ahead: deque[Future[Result]] = deque()

    def halt() -> None:
        abandoned.set()
        pool.shutdown(cancel_futures=True)

    if halts := _halts.get():
        halts.callback(halt)
    with one_blas_thread():
        try:
            for item in items:
                stop_if_abandoned()
                ahead.append(pool.submit(work, item))
                if len(ahead) > 2 * CORES:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            halt()


def stop_if_abandoned() -> None:
    """Long work in a thread calls this between its steps, since Ctrl-C reaches only the main thread."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError


@contextmanager
def contained() -> Iterator[None]:
    """No work that was started within goes on afterwards, even if an error's traceback keeps its iterator alive."""
    with ExitStack() as halts:
        halts.callback(_halts.reset, _halts.set(halts))
        yield
