"""What to generate and where, from the command line and `[tool.symloss]`."""

import keyword
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from symloss.build.inputs import Inputs
from symloss.build.mistakes import CommandError, shown, suggest

_KEYS = {
    "sources": 'a list of files, globs or modules, such as ["losses.py"]',
    "out": 'the folder of the generated package, such as "kernels"',
    "reports": 'the folder of the reports, such as "docs/losses"',
}
# A package called after one of these would hide it from its own kernels, or be hidden by it.
_TAKEN = {*sys.stdlib_module_names, "symloss", "numpy", "numba", "llvmlite", "sympy", "flint"}


@dataclass(frozen=True)
class Config:
    # Sources are relative to this folder, and may import from it.
    root: Path
    sources: tuple[str, ...]
    out: Path
    reports: Path | None
    # These are all the folders' sources, so whatever came from another one is left over.
    complete: bool

    def __post_init__(self) -> None:
        name = self.out.name
        if not name.isidentifier() or keyword.iskeyword(name):
            raise CommandError(
                f"the output folder is a package, and `import {name}` is not Python; "
                "give it a name such as my_kernels"
            )
        if name in _TAKEN:
            raise CommandError(f"the output folder is a package, and the name `{name}` is taken")
        if (module := self.out.with_suffix(".py")).is_file():
            raise CommandError(f"the output folder is a package, and would hide {module}")
        if self.reports == self.out:
            raise CommandError("kernels and reports need a folder each")
        for folder in (self.out, self.reports):
            if folder and folder.exists() and not folder.is_dir():
                raise CommandError(f"{shown(folder)} is a file, not a folder")


def configure(
    sources: Sequence[str], out: Path | None, reports: Path | None, inputs: Inputs
) -> Config:
    """The command's arguments, completed from the nearest pyproject.toml if they need it."""
    root, complete = Path.cwd(), not sources
    if not (sources and out):
        path = _nearest_pyproject()
        inputs.note(path)
        table = _read_table(path)
        if not sources:
            root, sources = path.parent, _required(table, "sources", path)
        if not out:
            out = path.parent / _required(table, "out", path)
            if not reports and "reports" in table:
                reports = path.parent / table["reports"]
    return Config(root, tuple(sources), out.resolve(), reports and reports.resolve(), complete)


def _nearest_pyproject() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (path := folder / "pyproject.toml").is_file():
            return path
    raise CommandError(
        "give the files and the package to write, as in `symloss generate losses.py --out "
        "kernels`, or set `sources` and `out` under [tool.symloss] in a pyproject.toml"
    )


def _read_table(path: Path) -> dict[str, Any]:
    try:
        tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
    except ValueError as error:
        raise CommandError(f"{shown(path)} is not valid TOML: {error}") from None
    table = tools.get("symloss", {}) if isinstance(tools, dict) else None
    where = f"{shown(path)}: [tool.symloss]"
    if not isinstance(table, dict):
        raise CommandError(f"{where} must be a table")
    for key, value in table.items():
        if key not in _KEYS:
            hint = suggest(key, _KEYS) or f"; its keys are {', '.join(_KEYS)}"
            raise CommandError(f"{where} has no key `{key}`{hint}")
        items = value if key == "sources" else [value]
        if not (isinstance(items, list) and items and all(x and isinstance(x, str) for x in items)):
            raise CommandError(f"{where}: `{key}` is {value!r}, but takes {_KEYS[key]}")
    return table


def _required(table: dict[str, Any], key: str, path: Path) -> Any:
    if key not in table:
        argument = "--out" if key == "out" else "the files as arguments"
        raise CommandError(
            f"give {argument}, or set `{key}` under [tool.symloss] in {shown(path)} to {_KEYS[key]}"
        )
    return table[key]
