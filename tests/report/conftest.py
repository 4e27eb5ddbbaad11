import shutil

import pytest

from symloss.build.pipeline import Built
from symloss.check.results import Checks, Result
from symloss.derive.lowering.expressions import Lowering
from symloss.emit.module import module_source
from symloss.report import render
from symloss.report.pdf import run_tex


def _uncompiled(loss):
    """Building takes seconds, and only the table of checks needs a compiled kernel."""
    formula = Lowering(loss.derivation).formula(loss.derivation.stable)
    checks = Checks((Result("definition", "float64", "value", "full", 1, 0, True),))
    return Built(loss.definition, module_source(formula, ""), checks)


@pytest.fixture
def uncompiled():
    return _uncompiled


@pytest.fixture
def report():
    def write(*losses, format="md", **options):
        return render([_uncompiled(loss) for loss in losses], format, **options)

    return write


@pytest.fixture
def typeset():
    """Compiles LaTeX to a PDF, and fails on an error, an overfull line or a missing glyph."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")

    def run(tex):
        pdf, log = run_tex(tex.replace(r"\begin{doc", r"\tracinglostchars=3 \begin{doc", 1))
        assert "Overfull" not in log, log[log.index("Overfull") :][:400]
        return pdf

    return run
