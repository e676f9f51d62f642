"""Native code ignores Ctrl-C, so a long call of it gets a thread that nobody has to wait for."""

import atexit
import contextvars
import ctypes
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import numpy as np

from quenched.support.threads import stop_if_abandoned

T = TypeVar("T")
_LONG_FROM = 2**20
"""The entries of a matrix whose decomposition takes a good part of a second."""
_GRACE_SECONDS = 0.5
_running: dict["Future[Any]", bool] = {}


def interruptibly(function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    """Call a function of NumPy or SciPy, in the background if an argument is a large array.

    That is of no use for a function that holds Python's lock, as SciPy's Cholesky does.
    """
    if not any(isinstance(x, np.ndarray) and x.size >= _LONG_FROM for x in arguments):
        return function(*arguments, **keywords)
    return result_of(in_background(functools.partial(function, *arguments, **keywords)))


def in_background(task: Callable[[], T], must_finish: bool = False) -> "Future[T]":
    """Start `task`. Python's exit waits for it only if it `must_finish`."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)

    _running[future] = must_finish
    future.add_done_callback(_running.pop)
    # The context holds NumPy's `errstate`.
    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


def result_of(future: "Future[T]") -> T:
    while not future.done():
        wait([future], timeout=0.1)
        stop_if_abandoned()
    return future.result()


@atexit.register
def _leave_cleanly() -> None:
    """BLAS's destructor frees what an abandoned call still uses, and so crashes or hangs.

    GNU's C library can end the process before that, once Python has shut down. Others must wait.
    """
    running = _running.copy()
    if wait(running, _GRACE_SECONDS).not_done:
        library: Any = ctypes.CDLL(None) if os.name == "posix" else None
        skipped = hasattr(library, "on_exit") and library.on_exit(library._exit, None) == 0
        wait([future for future, must_finish in running.items() if must_finish or not skipped])
