"""Holding back Ctrl-C while C code calls into Python, which would swallow its exception."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Python's signal handlers run at the end of the block, instead of inside it."""
    # They only ever run in the main thread.
    numbers = (
        signal.valid_signals() if threading.current_thread() is threading.main_thread() else ()
    )
    handlers = {x: handler for x in numbers if callable(handler := signal.getsignal(x))}
    arrived: dict[Any, Any] = {}
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: arrived.update({number: frame}))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, frame in arrived.items():
            handlers[number](number, frame)
