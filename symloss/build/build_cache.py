"""Built definitions on disk, under the hash of the traced definition and of the generator."""

import hashlib
import json
from collections.abc import Callable, Sequence

from symloss.build.pipeline import Built, Pipeline, Progress, build
from symloss.check.results import Checks
from symloss.ir.graph import Type
from symloss.language.definition import Definition
from symloss.system.cache import RUNTIME, cached, source_digest
from symloss.system.float_mode import default_float_mode

_DRIVER = ("build/pipeline.py", "build/variable_names.py")
# The packages whose source shapes a kernel or its checks.
_GENERATOR = (*RUNTIME, "language", "derive", "emit", "accuracy", "guards", "check", *_DRIVER)


def build_key(definition: Definition, *part: str) -> str:
    words = definition.fingerprint, source_digest(*_GENERATOR), *part
    return hashlib.sha256(" ".join(words).encode()).hexdigest()


def build_cached(definition: Definition, progress: Progress = lambda stage: None) -> Built:
    return _cached(definition, (), lambda: build(definition, progress))


def build_part_cached(
    pipeline: Pipeline, names: Sequence[str], type: Type, progress: Progress
) -> Built:
    part = *names, type.value
    return _cached(pipeline.definition, part, lambda: pipeline.build_part(names, type, progress))


def _cached(definition: Definition, part: Sequence[str], run: Callable[[], Built]) -> Built:
    @default_float_mode()
    def make() -> bytes:
        built = run()
        return json.dumps([built.source, built.checks.to_json()]).encode()

    source, checks = json.loads(cached(build_key(definition, *part), make))
    return Built(definition, source, Checks.from_json(checks))
