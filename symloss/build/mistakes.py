"""The error of the commands, and wording that their messages share."""

import difflib
from collections.abc import Iterable
from pathlib import Path

from symloss.errors import SymlossError


class CommandError(SymlossError):
    """A command cannot do what its arguments or its configuration ask."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause to end a message about an unknown name, or nothing if no known one is close."""
    close = difflib.get_close_matches(name, sorted(known))
    return f"; did you mean {' or '.join(close)}?" if close else ""


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
