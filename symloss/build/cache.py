"""Built definitions on disk, under the hash of the traced definition and of the generator."""

from __future__ import annotations

import hashlib
import json

from symloss.build.pipeline import Built, Progress, build
from symloss.check.results import Checks
from symloss.language.definition import Definition
from symloss.runtime.cache import cached, source_digest
from symloss.runtime.float_mode import default_float_mode

# The packages whose source shapes a kernel or its checks.
_GENERATOR = ("runtime", "language", "derive", "ir", "emit", "check", "build/pipeline.py")


def build_key(definition: Definition) -> str:
    return hashlib.sha256(
        f"{definition.fingerprint} {source_digest(*_GENERATOR)}".encode()
    ).hexdigest()


def build_cached(definition: Definition, progress: Progress = lambda stage: None) -> Built:
    @default_float_mode()
    def make() -> bytes:
        built = build(definition, progress)
        return json.dumps([built.source, built.checks.to_json()]).encode()

    source, checks = json.loads(cached(build_key(definition), make))
    return Built(definition, source, Checks.from_json(checks))
