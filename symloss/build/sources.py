"""The definitions and comparisons that sources hold."""

import ast
import itertools
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from symloss.build.exports import ExportedComparison, ExportedLoss
from symloss.build.importing import Source, imported
from symloss.build.inputs import Inputs
from symloss.build.mistakes import CommandError
from symloss.errors import DefinitionError
from symloss.language.definition import Definition


@dataclass(frozen=True)
class Entry:
    """One loss, or a comparison of several, under the name that its outputs get."""

    name: str
    source: Source
    definitions: tuple[Definition, ...]
    comparison: ExportedComparison | None = None

    @property
    def location(self) -> str:
        return str(self.source if self.comparison else self.definitions[0].location)

    @property
    def fingerprint(self) -> str:
        return (self.comparison or self.definitions[0]).fingerprint


@dataclass(frozen=True)
class Contents:
    # All that the module holds, by name, and those of them that are its own and public.
    named: dict[str, Entry]
    own: list[Entry]


def is_glob(text: str, root: Path) -> bool:
    return bool(re.search(r"[*?[]", text)) and not (root / text).is_file()


def source_of(text: str, root: Path) -> Source:
    if text.endswith(".py"):
        return Source((root / text).parent.resolve() / Path(text).name, root)
    if not all(map(str.isidentifier, text.split("."))):
        raise CommandError(f"{text} is neither a .py file nor the name of a module")
    return Source(text, root)


def load(source: Source, inputs: Inputs) -> Contents:
    with imported(source, inputs) as module:
        held = {
            name: _entry(name, value, source)
            for name, value in vars(module).items()
            if issubclass(type(value), ExportedLoss | ExportedComparison)
        }
        own = [held[name] for name in _exported(module, held, source) if name in held]
    if module.__file__ and own:
        _require_defined_once(Path(module.__file__), held)
    return Contents({entry.name: entry for entry in held.values()} | held, own)


def nothing_defined(where: object) -> DefinitionError:
    return DefinitionError(
        f"{where} defines no loss: decorate a function with @sl.loss or @sl.likelihood, "
        "or list imported ones in __all__"
    )


def _entry(name: str, value: Any, source: Source) -> Entry:
    if not isinstance(value, ExportedLoss):
        return Entry(value.name, source, tuple(loss.definition for loss in value.losses), value)
    # The losses that a factory makes share their function's name, so the variable's is used.
    definition = replace(value.definition, signature=replace(value.definition.signature, name=name))
    return Entry(name, source, (definition,))


def _exported(module: ModuleType, names: Iterable[str], source: Source) -> list[str]:
    namespace = vars(module)
    if "__all__" in namespace:
        for name in namespace["__all__"]:
            if not (isinstance(name, str) and hasattr(module, name)):
                raise DefinitionError(f"{source}: __all__ lists {name!r}, which is not defined")
        return list(dict.fromkeys(namespace["__all__"]))
    # Modules are listed in the order in which they finished running.
    earlier = itertools.takewhile(lambda other: other is not module, list(sys.modules.values()))
    borrowed = {id(x) for other in earlier for x in getattr(other, "__dict__", {}).values()}
    return [x for x in names if not x.startswith("_") and id(namespace[x]) not in borrowed]


def _require_defined_once(file: Path, held: dict[str, Entry]) -> None:
    """Python lets a second `def` replace the first without a word."""
    lines: dict[str, int] = {}
    for node in ast.parse(file.read_bytes()).body if file.suffix == ".py" else []:
        if isinstance(node, ast.FunctionDef) and node.decorator_list and node.name in held:
            if node.name in lines:
                raise DefinitionError(
                    f"{file}:{node.lineno}: {node.name} is already defined at line "
                    f"{lines[node.name]}; rename one of them"
                )
            lines[node.name] = node.lineno
