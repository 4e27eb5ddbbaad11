"""Built definitions on disk, under the hash of the traced definition and of the generator."""

from __future__ import annotations

import functools
import hashlib
import json
from pathlib import Path

from symloss.build.pipeline import Built, Progress, build
from symloss.check.results import Checks
from symloss.language.definition import Definition
from symloss.runtime.cache import cached

# The packages whose source shapes a kernel or its checks.
_GENERATOR = ("runtime", "language", "derive", "ir", "emit", "check", "build/pipeline.py")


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


def build_key(definition: Definition) -> str:
    return hashlib.sha256(
        f"{definition.fingerprint} {source_digest(*_GENERATOR)}".encode()
    ).hexdigest()


def build_cached(definition: Definition, progress: Progress = lambda stage: None) -> Built:
    def make() -> bytes:
        built = build(definition, progress)
        return json.dumps([built.source, built.checks.to_json()]).encode()

    source, checks = json.loads(cached(build_key(definition), make))
    return Built(definition, source, Checks.from_json(checks))
