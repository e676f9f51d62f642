"""Independent pieces of compiled or BLAS work, spread over the cores in a fixed order."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

import psutil
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
_worker = threading.local()


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(tasks: Iterable[Callable[[], T]], bytes_each: float = 1) -> Iterator[T]:
    """Yield each task's result in order, running as many at once as cores and memory allow."""
    tasks = list(tasks)
    room = int(0.6 * psutil.virtual_memory().available / bytes_each)
    workers = max(1, min(cores(), len(tasks), room))
    if workers == 1:
        yield from (task() for task in tasks)
        return
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "stop", abandoned))
    pending: deque[Future[T]] = deque()
    with _blas().limit(limits=max(1, cores() // workers), user_api="blas"):
        try:
            for task in tasks:
                pending.append(pool.submit(task))
                if len(pending) > 3 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """Long tasks call this now and then, so that an error or Ctrl-C elsewhere ends them."""
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise CancelledError


@functools.cache
def _blas() -> Any:
    return ThreadpoolController()
