"""The files that a run read, as they were just before it read them."""

import glob
from dataclasses import dataclass, field
from pathlib import Path

from symloss.build.files import digest

Stamp = tuple[int, str] | None


@dataclass
class Inputs:
    files: dict[Path, Stamp] = field(default_factory=dict)
    matches: dict[tuple[Path, str], list[Path]] = field(default_factory=dict)

    def note(self, path: Path) -> None:
        self.files.setdefault(path, _stamp(path))

    def note_code(self, path: Path) -> None:
        """Its neighbours count too: one that it failed to import may be written next."""
        self.note(path)
        self.glob(path.parent, "*.py")

    def glob(self, folder: Path, pattern: str) -> list[Path]:
        if (folder, pattern) not in self.matches:
            self.matches[folder, pattern] = _matches(folder, pattern)
        return self.matches[folder, pattern]

    @property
    def folders(self) -> list[Path]:
        parents = {file.parent for path in self.files for file in (path, path.resolve())}
        return sorted(folder for folder in parents if folder.is_dir())

    def as_of_now(self) -> Inputs:
        files = {path: _stamp(path) for path in self.files}
        return Inputs(files, {where: _matches(*where) for where in self.matches})


def _stamp(path: Path) -> Stamp:
    """The content counts too, as a tool may keep the time, and a file system may round it."""
    try:
        return path.stat().st_mtime_ns, digest(path.read_bytes())
    except OSError:
        return None


def _matches(folder: Path, pattern: str) -> list[Path]:
    # Unlike Path.glob, this takes absolute patterns and passes over hidden files.
    names = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(folder / name for name in names)
