"""What a LOSS argument means: a name from the catalogue, file.py, file.py:name or module:name."""

import functools
from collections.abc import Sequence
from pathlib import Path

from symloss.build.importing import Source
from symloss.build.inputs import Inputs
from symloss.build.mistakes import CommandError, suggest
from symloss.build.sources import Contents, Entry, load, nothing_defined, source_of

CATALOGUE = "symloss.catalog"
_COMPARISONS = "symloss.catalog.comparisons"


def catalogue() -> list[Entry]:
    return _load(source_of(CATALOGUE, Path.cwd())).own


def comparisons() -> list[Entry]:
    return _load(source_of(_COMPARISONS, Path.cwd())).own


def resolve(arguments: Sequence[str]) -> list[Entry]:
    entries = (entry for argument in arguments for entry in _resolve(argument))
    return list({entry.fingerprint: entry for entry in entries}.values())


def resolve_losses(arguments: Sequence[str]) -> list[Entry]:
    entries = resolve(arguments)
    for entry in entries:
        if entry.comparison:
            raise CommandError(f"{entry.name} is a comparison, which only `symloss report` takes")
    return entries


def _resolve(argument: str) -> list[Entry]:
    if argument.isidentifier():
        return [_from_catalogue(argument)]
    where, colon, name = argument.rpartition(":")
    if not colon or argument.endswith(".py"):
        entries = _load(source_of(argument, Path.cwd())).own
        if not entries:
            raise nothing_defined(argument)
        return [entry for entry in entries if not entry.comparison] or entries
    named = _load(source_of(where, Path.cwd())).named
    if name not in named:
        hint = suggest(name, named) or f"; it has {', '.join(named) or 'none at all'}"
        raise CommandError(f"{where} has no loss `{name}`{hint}")
    return [named[name]]


def _from_catalogue(name: str) -> Entry:
    known: list[str] = []
    for part in (catalogue, comparisons):
        for entry in part():
            if entry.name == name:
                return entry
            known.append(entry.name)
    files = [f"{name}.py"] * Path(f"{name}.py").is_file()
    hint = suggest(name, known + files) or "; see `symloss list`, or write file.py:name"
    raise CommandError(f"the catalogue has no loss `{name}`{hint}")


@functools.cache
def _load(source: Source) -> Contents:
    return load(source, Inputs())
