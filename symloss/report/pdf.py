"""LaTeX to PDF, with the user's own TeX."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from symloss.errors import SymlossError
from symloss.report.formats.scripts import MACROS, MISSING, Script

_SECONDS = 300
_INSTALL = (
    "Install TeX Live, MacTeX or MiKTeX with pgfplots; on Debian or Ubuntu, "
    "`apt install texlive-latex-recommended texlive-pictures lmodern`"
)


class TexError(SymlossError):
    """TeX is not installed, or it could not compile a report."""


def compile_pdf(tex: str, tell: Callable[[str], None] = lambda message: None) -> bytes:
    """`tell` hears what to install if some characters could only be printed as code points."""
    pdf, log = run_tex(tex)
    if scripts := [Script(name) for name in dict.fromkeys(MISSING.findall(log))]:
        has_engine = "LuaHBTeX" in log
        packages = ["texlive-luatex"] * (not has_engine) + [x.package for x in scripts]
        names = ", ".join(x.name for x in scripts)
        tell(
            f"the PDF has code points in place of some characters ({names}), "
            f"which need {'a font' if has_engine else 'lualatex and a font'}; "
            f"on Debian or Ubuntu, `apt install {' '.join(dict.fromkeys(packages))}`"
        )
    return pdf


def run_tex(tex: str) -> tuple[bytes, str]:
    """The PDF and TeX's log. TeX runs in a folder of its own and cannot start other programs."""
    engine = "lualatex" if MACROS in tex and has_lualatex() else "pdflatex"
    program = shutil.which(engine)
    if program is None:
        raise TexError(f"a PDF needs pdflatex, which is not on the PATH. {_INSTALL}")
    options = ["-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error"]
    with tempfile.TemporaryDirectory(prefix="symloss-") as folder:
        source = Path(folder, "report.tex")
        source.write_text(tex, encoding="utf-8")
        try:
            run = _run([program, *options, source.name], folder)
        except subprocess.TimeoutExpired:
            raise TexError(f"{engine} did not finish in {_SECONDS} s") from None
        if run.returncode != 0 or not source.with_suffix(".pdf").exists():
            raise TexError(_explain(engine, run.stdout + run.stderr))
        return source.with_suffix(".pdf").read_bytes(), run.stdout


def has_lualatex() -> bool:
    """Debian installs the program without its font loader."""
    finder = shutil.which("kpsewhich")
    if not (finder and shutil.which("lualatex")):
        return False
    return _run([finder, "luaotfload.sty"]).returncode == 0


def _run(command: list[str], folder: str | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_SECONDS,
    )


def _explain(engine: str, log: str) -> str:
    if missing := re.search(r"File `(.+?)' not found", log):
        return f"your TeX lacks {missing[1]}. {_INSTALL}"
    error = re.search(r"^!.*(\n.*){0,3}", log, re.MULTILINE)
    return f"{engine} failed:\n{error[0] if error else log[-600:]}".strip()
