"""Progress bars that appear only on a terminal, and only once the work has proved long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 1.0
_outermost = threading.Lock()


@contextmanager
def progress(
    description: str, total: float, shown: bool = True
) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`, which any thread may call. Nested bars stay silent."""
    if not (shown and sys.stderr and sys.stderr.isatty() and _outermost.acquire(blocking=False)):
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task = bar.add_task(description, total=total)
    show_at = time.monotonic() + _DELAY_SECONDS

    def advance(amount: float) -> None:
        bar.advance(task, amount)
        if time.monotonic() > show_at:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
        _outermost.release()
