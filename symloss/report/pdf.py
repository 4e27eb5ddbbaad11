"""LaTeX to PDF, with the user's own TeX."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from symloss.errors import SymlossError

_SECONDS = 300
_INSTALL = (
    "Install TeX Live, MacTeX or MiKTeX with pgfplots; on Debian or Ubuntu, "
    "`apt install texlive-latex-recommended texlive-pictures lmodern`"
)


class TexError(SymlossError):
    """TeX is not installed, or it could not compile a report."""


def compile_pdf(tex: str) -> bytes:
    return run_pdflatex(tex)[0]


def run_pdflatex(tex: str) -> tuple[bytes, str]:
    """The PDF and TeX's log. TeX runs in a folder of its own and cannot start other programs."""
    program = shutil.which("pdflatex")
    if program is None:
        raise TexError(f"a PDF needs pdflatex, which is not on the PATH. {_INSTALL}")
    options = ["-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error"]
    with tempfile.TemporaryDirectory(prefix="symloss-") as folder:
        source = Path(folder, "report.tex")
        source.write_text(tex, encoding="utf-8")
        try:
            run = subprocess.run(
                [program, *options, source.name],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise TexError(f"pdflatex did not finish in {_SECONDS} s") from None
        if run.returncode != 0 or not source.with_suffix(".pdf").exists():
            raise TexError(_explain(run.stdout + run.stderr))
        return source.with_suffix(".pdf").read_bytes(), run.stdout


def _explain(log: str) -> str:
    if missing := re.search(r"File `(.+?)' not found", log):
        return f"your TeX lacks {missing[1]}. {_INSTALL}"
    error = re.search(r"^!.*(\n.*){0,3}", log, re.MULTILINE)
    return f"pdflatex failed:\n{error[0] if error else log[-600:]}".strip()
