"""The two things that an entry is turned into: a kernel's files, and a report's."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symloss.build.build_cache import build_cached, build_key
from symloss.build.pipeline import Built, Progress
from symloss.build.sources import Entry
from symloss.build.workers import Task
from symloss.emit.package import module_files, stub_source
from symloss.system.cache import source_digest


@dataclass(frozen=True)
class Made:
    # In the order of the product's files.
    texts: Sequence[str]
    # What a user should know about them.
    remark: str = ""


@dataclass(frozen=True)
class Product:
    noun: str
    files: Callable[[str], Sequence[str]]
    key: Callable[[Entry], str]
    make: Task[Made]


def build_all(entry: Entry, progress: Progress) -> list[Built]:
    """The entry's definitions, built. It raises if any of them failed its checks."""
    builts = [build_cached(definition, progress) for definition in entry.definitions]
    for built in builts:
        built.require_passed()
    return builts


def report_text(entry: Entry, builts: Sequence[Built], format: str) -> str:
    if entry.comparison:
        return entry.comparison.render(format, builts)

    from symloss.report import render  # Not at the top, so that `--check` does without it.

    return render(builts, format)


def _make_kernel(entry: Entry, progress: Progress) -> Made:
    (built,) = build_all(entry, progress)
    stub = stub_source(built.definition.signature, built.source)
    grade = built.checks.grade
    remark = "" if grade == "full" else f"its accuracy is {grade}: {built.checks.message}"
    return Made([built.source, stub], remark)


def _make_report(entry: Entry, progress: Progress) -> Made:
    builts = build_all(entry, progress)
    progress("writing the report")
    return Made([report_text(entry, builts, format) for format in ("tex", "md")])


def _report_key(entry: Entry) -> str:
    parts = [
        entry.fingerprint,
        *map(build_key, entry.definitions),
        source_digest("report", "api.py"),
    ]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


KERNEL = Product("kernel", module_files, lambda x: build_key(x.definitions[0]), _make_kernel)
REPORT = Product("report", lambda name: (f"{name}.tex", f"{name}.md"), _report_key, _make_report)
