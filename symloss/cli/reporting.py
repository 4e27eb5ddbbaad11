"""`symloss report`."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from symloss.build import workers
from symloss.build.build_cache import build_cached
from symloss.build.files import digest, write_atomically
from symloss.build.mistakes import CommandError
from symloss.build.pipeline import Built, Progress
from symloss.build.products import build_all, report_text
from symloss.build.sources import Entry
from symloss.cli import naming, terminal
from symloss.report import render
from symloss.report.pdf import TexError, compile_pdf

# A last line by which a later run can tell that the report has not been edited since.
_SEALS = {".tex": "% symloss checksum {}\n", ".md": "<!-- symloss checksum {} -->\n"}


def write_report(arguments: Sequence[str], out: Path) -> None:
    if out.suffix not in (*_SEALS, ".pdf"):
        raise CommandError(f"--out takes a .tex, .pdf or .md file, not {out}")
    _require_replaceable(out)
    text = _render(naming.resolve(arguments), "md" if out.suffix == ".md" else "tex")
    if out.suffix != ".pdf":
        _write(out, _sealed(text.encode(), out.suffix))
        return
    try:
        pdf = compile_pdf(text, functools.partial(terminal.say, "note"))
    except TexError as error:
        terminal.say("error", str(error))
        tex = out.with_suffix(".tex")
        _write(tex, _sealed(text.encode(), tex.suffix))
        raise CommandError(f"{out} was not written; compile {tex} with pdflatex") from None
    _write(out, _sealed_pdf(pdf))


def _render(entries: Sequence[Entry], format: str) -> str:
    with terminal.progress() as progress:
        for _, outcome in workers.run(_fill_cache, entries, progress):
            if isinstance(outcome, workers.Failed):
                raise CommandError(outcome.message)
        progress(len(entries), len(entries), "writing the report")
        builts: list[Built] = [build_cached(x) for entry in entries for x in entry.definitions]
        if len(entries) == 1:
            return report_text(entries[0], builts, format)
        return render(builts, format)


def _fill_cache(entry: Entry, progress: Progress) -> None:
    build_all(entry, progress)


def _sealed(text: bytes, suffix: str) -> bytes:
    body = text.rstrip() + b"\n\n"
    return body + _SEALS[suffix].format(digest(body)).encode()


def _sealed_pdf(pdf: bytes) -> bytes:
    """The comment stands where it moves none of the offsets that the file refers to."""
    body, keyword, end = pdf.rpartition(b"startxref")
    return body + _SEALS[".tex"].format(digest(pdf)).encode() + keyword + end


def _is_ours(path: Path) -> bool:
    if not path.is_file() or path.is_symlink():
        return False
    content = path.read_bytes()
    if path.suffix == ".pdf":
        return _sealed_pdf(re.sub(rb"% symloss checksum \w+\n", b"", content)) == content
    body = content.rstrip().rpartition(b"\n")[0]
    return digest(_sealed(body, path.suffix)) == digest(content)


def _require_replaceable(path: Path) -> None:
    if os.path.lexists(path) and not _is_ours(path):
        raise CommandError(
            f"{path} was not written by `symloss report`, or was edited since, so it is left "
            "alone; move it away or choose another name"
        )


def _write(path: Path, content: bytes) -> None:
    _require_replaceable(path)
    write_atomically(path, content)
    terminal.say("wrote", str(path))
