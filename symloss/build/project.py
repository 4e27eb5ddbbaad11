"""All that a configuration's sources define, and what went wrong in loading them."""

import keyword
from dataclasses import dataclass, field

from symloss.build.config import Config
from symloss.build.importing import Source
from symloss.build.inputs import Inputs
from symloss.build.mistakes import CommandError
from symloss.build.sources import Entry, is_glob, load, nothing_defined, source_of
from symloss.errors import SymlossError


@dataclass
class Project:
    # Those that loaded.
    sources: dict[Source, list[Entry]] = field(default_factory=dict)
    # Those whose names are fit for files, each once.
    entries: list[Entry] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def load_project(config: Config, inputs: Inputs) -> Project:
    project = Project()
    for text in config.sources:
        errors = len(project.errors)
        try:
            sources = _expand(text, config, inputs)
            for source in sources:
                _add(project, source, inputs)
            # A glob may match helpers too, so only the whole of it has to define something.
            if len(project.errors) == errors and not any(project.sources[x] for x in sources):
                raise nothing_defined(text)
        except SymlossError as error:
            project.errors.append(str(error))

    namesakes: dict[str, dict[tuple[str, str], Entry]] = {}
    for entry in (entry for entries in project.sources.values() for entry in entries):
        # Two sources that export one and the same definition do not clash.
        group = namesakes.setdefault(entry.name.casefold(), {})
        group.setdefault((entry.location, entry.fingerprint), entry)
    for group in namesakes.values():
        entry, *others = group.values()
        if problem := _clash(entry, others) or _unfit_name(entry):
            project.errors.append(f"{entry.location}: {problem}")
        else:
            project.entries.append(entry)
    return project


def _expand(text: str, config: Config, inputs: Inputs) -> list[Source]:
    if not is_glob(text, config.root):
        return [source_of(text, config.root)]
    matches = [path for path in inputs.glob(config.root, text) if path.suffix == ".py"]
    files = [path for path in matches if not path.resolve().is_relative_to(config.out)]
    if not files:
        raise CommandError(f"{text} matches no Python file")
    return [source_of(str(file), config.root) for file in files]


def _add(project: Project, source: Source, inputs: Inputs) -> None:
    try:
        if source not in project.sources:
            project.sources[source] = load(source, inputs).own
    except SymlossError as error:
        project.errors.append(str(error))


def _clash(entry: Entry, others: list[Entry]) -> str | None:
    if not others:
        return None
    other = others[0]
    why = "" if other.name == entry.name else ", as some file systems ignore case"
    return f"{entry.name} clashes with {other.name} at {other.location}{why}; rename one of them"


def _unfit_name(entry: Entry) -> str | None:
    name = entry.name
    if not name.isidentifier() or keyword.iskeyword(name):
        return f"a kernel called {name!r} could not be imported"
    if name.startswith("_") and not entry.comparison:
        return f"{name}: a kernel's name cannot start with _, as its package's modules do"
    return None
