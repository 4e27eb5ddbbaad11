"""Machine code on disk, under the hash of everything that made it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = 32

# Held while graphs or code are made: threads must not make two nodes for one expression, and a
# forked child must not inherit a compiler that another thread was in the middle of using.
BUILDING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=BUILDING.acquire, after_in_parent=BUILDING.release, after_in_child=BUILDING.release
    )


def cache_folder() -> Path:
    return Path(os.environ.get("SYMLOSS_CACHE_DIR") or platformdirs.user_cache_dir("symloss"))


@functools.cache
def source_digest(*parts: str) -> str:
    """A hash of some of symloss's own files and folders, the same on every machine."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for part in parts:
        paths = [root / part] if part.endswith(".py") else (root / part).rglob("*.py")
        for path in sorted(paths, key=Path.as_posix):
            # Text mode, as a checkout may have changed the line endings.
            digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()


def key_of(description: str) -> str:
    """Any edit or upgrade of the runtime changes every key."""
    return hashlib.sha256((source_digest("runtime") + description).encode()).hexdigest()


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns. A damaged entry is made again; an unwritable cache is done without."""
    path = cache_folder() / "machine-code" / key
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(content).digest():
            return content
    content = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, key)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)
    return content
