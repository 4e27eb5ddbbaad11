"""Machine code on disk, under the hash of everything that made it."""

import contextlib
import functools
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = 32
# The packages that a kernel runs on.
RUNTIME = ("system", "ir", "functions", "interpret", "passes", "calls", "backends", "runtime")

# Held while graphs or code are made: threads must not make two nodes for one expression, and a
# forked child must not inherit a compiler that another thread was in the middle of using.
BUILDING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=BUILDING.acquire, after_in_parent=BUILDING.release, after_in_child=BUILDING.release
    )


def cache_folder() -> Path | None:
    """None if it would lie in the user's home folder, and there is none."""
    try:
        folder = os.environ.get("SYMLOSS_CACHE_DIR") or platformdirs.user_cache_dir("symloss")
        return Path(folder).expanduser()
    except RuntimeError:
        return None


@functools.cache
def source_digest(*parts: str) -> str:
    """A hash of some of symloss's own files and folders, the same on every machine and in a zip."""
    digest = hashlib.sha256()
    for part in parts:
        sources = list(_sources(resources.files("symloss").joinpath(part)))
        # Where only bytecode is installed, no version can be told from another.
        for text in sources or [os.urandom(16).hex()]:
            digest.update(text.encode())
    return digest.hexdigest()


def _sources(path: Traversable) -> Iterator[str]:
    if path.name.endswith(".py"):
        with contextlib.suppress(FileNotFoundError):
            # Text mode, as a checkout may have changed the line endings.
            yield path.read_text(encoding="utf-8")
    elif path.name != "__pycache__" and path.is_dir():
        for child in sorted(path.iterdir(), key=lambda x: x.name):
            yield from _sources(child)


def key_of(description: str) -> str:
    """Any edit or upgrade of the runtime changes every key."""
    return hashlib.sha256((source_digest(*RUNTIME) + description).encode()).hexdigest()


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns. A damaged entry is made again; an unwritable cache is done without."""
    if (content := stored(key)) is None:
        store(key, content := make())
    return content


def stored(key: str) -> bytes | None:
    if root := cache_folder():
        with contextlib.suppress(OSError):
            entry = (root / "machine-code" / key).read_bytes()
            checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(content).digest():
                return content
    return None


def store(key: str, content: bytes) -> None:
    if root := cache_folder():
        path = root / "machine-code" / key
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                draft = Path(folder, key)
                draft.write_bytes(hashlib.sha256(content).digest() + content)
                draft.replace(path)
