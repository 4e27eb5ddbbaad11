"""Bringing a package of kernels, and a folder of reports, up to date with their sources."""

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from symloss.build import workers
from symloss.build.config import Config
from symloss.build.files import digest
from symloss.build.folder import Folder, Origin, locked
from symloss.build.importing import Source
from symloss.build.inputs import Inputs
from symloss.build.mistakes import CommandError, shown
from symloss.build.products import KERNEL, REPORT, Made, Product
from symloss.build.project import Project, load_project
from symloss.build.sources import Entry
from symloss.emit.module import HEADER
from symloss.emit.package import index_files


@dataclass(frozen=True)
class Event:
    # "built", "unchanged", "removed", "kept", "stale", "note" or "error".
    kind: str
    text: str


def find_stale(config: Config, inputs: Inputs) -> Iterator[Event]:
    """What `generate` would change. Nothing is derived and nothing written."""
    project = load_project(config, inputs)
    yield from (Event("error", message) for message in project.errors)
    for output in _outputs(config, project):
        for file, why in output.stale_files():
            yield Event("stale", f"{shown(output.folder.path / file)}: {why}")


def generate(config: Config, inputs: Inputs, progress: workers.Progress) -> Iterator[Event]:
    with contextlib.ExitStack() as locks:
        for path in sorted(filter(None, (config.out, config.reports))):
            locks.enter_context(locked(path, lambda: progress(0, 0, "waiting for another run")))
        # Loaded under the locks, so that the later of two runs has the later code.
        project = load_project(config, inputs)
        yield from (Event("error", message) for message in project.errors)
        outputs = _outputs(config, project)
        failed: set[str] = set()
        for output in outputs:
            yield from output.update(failed, progress)
        # What seems deleted may have been renamed, or have moved to a source that is broken.
        if not (project.errors or failed):
            for output in outputs:
                yield from output.remove_leftovers()


def _outputs(config: Config, project: Project) -> list[Output]:
    losses = [entry for entry in project.entries if not entry.comparison]
    comparisons = [entry for entry in project.entries if entry.comparison]
    outputs: list[Output] = [Package(config.out, KERNEL, losses, project, config.complete)]
    if config.reports:
        entries = losses + comparisons
        outputs.append(Output(config.reports, REPORT, entries, project, config.complete))
    return outputs


class Output:
    """A folder, and the entries that should have their files in it."""

    def __init__(
        self, path: Path, product: Product, entries: list[Entry], project: Project, complete: bool
    ) -> None:
        self.folder, self.product, self.entries = Folder(path), product, entries
        self.project, self.complete = project, complete
        self.loaded = {self._label(source) for source in project.sources}

    def stale_files(self) -> Iterator[tuple[str, str]]:
        for entry in self.entries:
            yield from self._stale_files_of(entry)
        if not self.project.errors:
            yield from ((file, "its definition is gone") for file in self._leftovers())

    def update(self, failed: set[str], progress: workers.Progress) -> Iterator[Event]:
        """Make what is stale, except the entries named in `failed`; add those that fail."""
        stale = []
        for entry in [entry for entry in self.entries if entry.name not in failed]:
            if problem := self._taken(entry):
                failed.add(entry.name)
                yield Event("error", problem)
            elif self._stale_files_of(entry):
                stale.append(entry)
            else:
                for file in self.product.files(entry.name):
                    self.folder.reassign(file, self._label(entry.source))
        for entry, outcome in workers.run(self.product.make, stale, progress):
            try:
                if isinstance(outcome, workers.Failed):
                    raise CommandError(outcome.message)
                yield from self._store(entry, outcome)
            except CommandError as error:
                failed.add(entry.name)
                yield Event("error", str(error))

    def remove_leftovers(self) -> Iterator[Event]:
        for file in self._leftovers():
            path = shown(self.folder.path / file)
            if self.folder.remove(file):
                yield Event("removed", path)
            else:
                yield Event("kept", f"{path}: its definition is gone, but it was edited by hand")

    def _store(self, entry: Entry, done: workers.Done[Made]) -> Iterator[Event]:
        origin = Origin(entry.name, self._label(entry.source), self.product.key(entry))
        files = zip(self.product.files(entry.name), done.result.texts, strict=True)
        changes = [self.folder.write(file, text, origin) for file, text in files]
        text = f"{self.product.noun} {entry.name} in {done.seconds:.1f} s"
        yield Event("built" if any(changes) else "unchanged", text)
        if done.result.remark:
            yield Event("note", f"{entry.location}: {entry.name}: {done.result.remark}")

    def _stale_files_of(self, entry: Entry) -> list[tuple[str, str]]:
        key, files = self.product.key(entry), self.product.files(entry.name)
        return [(file, why) for file in files if (why := self.folder.staleness(file, key))]

    def _leftovers(self) -> list[str]:
        wanted = {file for entry in self.entries for file in self.product.files(entry.name)}
        return [
            file
            for file, record in self.folder.records.items()
            if record.origin.name and file not in wanted and self._answers_for(record.origin)
        ]

    def _taken(self, entry: Entry) -> str | None:
        """An error if the entry's name belongs to a source that is no part of this run."""
        for record in self.folder.records.values():
            origin = record.origin
            if origin.name.casefold() == entry.name.casefold() and not self._answers_for(origin):
                return (
                    f"{entry.location}: {shown(self.folder.path)} has a {self.product.noun} "
                    f"{origin.name} from {self._describe(origin.source)}; rename one of them, "
                    "or give both sources if it has moved"
                )
        return None

    def _answers_for(self, origin: Origin) -> bool:
        """Whether this run knows all that the origin's source defines today."""
        deleted = origin.source.endswith(".py") and not (self.folder.path / origin.source).exists()
        return self.complete or origin.source in self.loaded or deleted

    def _label(self, source: Source) -> str:
        """A name for the source that is the same in every checkout."""
        if isinstance(source.target, str):
            return source.target
        try:
            return Path(os.path.relpath(source.target, self.folder.path)).as_posix()
        except ValueError:
            # On Windows, no relative path leads to another drive.
            return source.target.as_posix()

    def _describe(self, label: str) -> str:
        return shown((self.folder.path / label).resolve()) if label.endswith(".py") else label


class Package(Output):
    """An output with an index, which at every moment lists only kernels that are there."""

    def stale_files(self) -> Iterator[tuple[str, str]]:
        yield from super().stale_files()
        if not self.project.errors:
            names = self._names(without=self._leftovers()) | {x.name for x in self.entries}
            for file, text in self._index(names).items():
                if why := self.folder.staleness(file, digest(text.encode())):
                    yield file, why

    def update(self, failed: set[str], progress: workers.Progress) -> Iterator[Event]:
        # First, so that nothing is added to a package that is somebody else's.
        self._write_index()
        for event in super().update(failed, progress):
            self._write_index()
            yield event

    def remove_leftovers(self) -> Iterator[Event]:
        self._write_index(without=self._leftovers())
        yield from super().remove_leftovers()

    def _names(self, without: Collection[str]) -> set[str]:
        names = {record.origin.name for record in self.folder.records.values()} - {""}
        modules = {x: KERNEL.files(x)[0] for x in names | {entry.name for entry in self.entries}}
        return {x for x, file in modules.items() if file not in without and self._is_kernel(file)}

    def _is_kernel(self, file: str) -> bool:
        # The header tells it where the manifest was lost.
        path = self.folder.path / file
        return path.is_file() and (
            file in self.folder.records or path.read_bytes().startswith(HEADER.encode())
        )

    def _index(self, names: set[str]) -> dict[str, str]:
        is_needed = names or (self.folder.path / "__init__.py").exists()
        return index_files(names) if is_needed else {}

    def _write_index(self, without: Collection[str] = ()) -> None:
        for file, text in self._index(self._names(without)).items():
            self.folder.write(file, text, Origin(key=digest(text.encode())))
