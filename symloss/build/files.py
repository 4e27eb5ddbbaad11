"""Writing a file so that readers see all of the old one or all of the new."""

import hashlib
import os
from pathlib import Path

DRAFT_PREFIX = ".symloss-draft-"


def digest(content: bytes) -> str:
    """A hash of text that ignores line endings, which a checkout may have changed."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not the process id, which is the same in many containers.
    draft = path.with_name(f"{DRAFT_PREFIX}{os.urandom(8).hex()}")
    try:
        draft.write_bytes(content)
        if path.suffix == ".py" and path.exists():
            # Python trusts bytecode whose source still has the same size and whole second.
            later = max(draft.stat().st_mtime, int(path.stat().st_mtime) + 1)
            os.utime(draft, (later, later))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
