"""Methods of SymPy's classes, replaced for as long as a definition runs."""

import contextlib
import threading
from collections.abc import Iterable, Iterator

_PATCHING = threading.RLock()


@contextlib.contextmanager
def patched(methods: Iterable[tuple[type, str, object]]) -> Iterator[None]:
    """Each is a class, a method's name and its replacement."""
    with _PATCHING, contextlib.ExitStack() as undo:
        for kind, name, method in list(methods):
            if name in vars(kind):
                undo.callback(setattr, kind, name, vars(kind)[name])
            else:
                undo.callback(delattr, kind, name)
            setattr(kind, name, method)
        yield
