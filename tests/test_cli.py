import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import symloss_kernels
from symloss import catalog
from symloss.cli import main

LOSSES = """\
import symloss as sl

@sl.loss
def first(x: sl.Real):
    return 2 * x**2

@sl.loss
def second(x: sl.Real):
    return 3 * x**2
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    Path("losses.py").write_text(LOSSES)


@pytest.fixture
def symloss(monkeypatch, capsys):
    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["symloss", *command.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        output = "".join(capsys.readouterr())
        assert exit.value.code == status, output
        return output

    return run


def files():
    return sorted(path.name for path in Path().iterdir())


def rows(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_list_names_every_loss_with_its_arguments(symloss):
    lines = rows(symloss("list"))
    assert {line.partition(" ")[0] for line in lines} >= set(catalog.__all__)
    assert any(x.startswith("bce_with_logits logit, target, pos_weight=1.0 Binary") for x in lines)


@pytest.mark.parametrize(
    ("loss", "names"),
    [
        ("bce_with_logits", ["bce_with_logits"]),
        ("symloss.catalog:huber", ["huber"]),
        ("losses:second", ["second"]),
        ("losses.py:second", ["second"]),
        ("losses.py", ["first", "second"]),
    ],
)
def test_derive_takes_every_way_to_name_a_loss(symloss, loss, names):
    output = symloss(f"derive {loss}")
    assert all(name in output for name in names)
    assert "gradient" in output.lower()


def test_check_grades_each_dtype_against_each_reference(symloss):
    lines = rows(symloss("check mse losses.py:first"))
    for dtype in ("float32", "float64"):
        assert any(x.startswith(f"mse {dtype} full full full ") for x in lines)
        assert any(x.startswith(f"first {dtype} full full - ") for x in lines)
    assert "2 of 2 passed." in lines


def test_check_runs_the_shipped_kernel(symloss, monkeypatch):
    halved = symloss_kernels.mse.grad
    monkeypatch.setattr(
        symloss_kernels.mse, "grad", lambda *x, **options: halved(*x, **options) / 2
    )
    output = symloss("check mse", status=1)
    assert any(line.startswith("mse float32 fails fails fails") for line in rows(output))
    assert "0 of 1 passed." in output


def test_generate_needs_no_pyproject(symloss):
    command = "generate losses.py --out kernels"
    assert "stale kernels/_first.py: missing" in symloss(f"{command} --check", status=1)
    assert files() == ["losses.py"]
    assert "built kernel second in " in symloss(command)
    assert "kernels is up to date" in symloss(f"{command} --check")


@pytest.mark.parametrize("name", ["out/report.md", "out/report.tex"])
def test_report_replaces_only_its_own_unedited_file(symloss, name):
    path = Path(name)
    symloss(f"report losses.py:first --out {name}")
    assert "second" not in path.read_text("utf-8").partition("\n\n")[0]
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    symloss(f"report losses.py --out {name}")
    text = path.read_text("utf-8")
    assert "first" in text and "second" in text
    for mine in (text.replace("first", "First"), text + "More.\n", "Mine.", ""):
        path.write_text(mine, "utf-8")
        assert "left alone" in symloss(f"report losses.py --out {name}", status=1)
        assert path.read_text("utf-8") == mine


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_report_as_pdf(symloss):
    for _ in range(2):
        symloss("report losses.py:first --out report.pdf")
    assert Path("report.pdf").read_bytes().startswith(b"%PDF")
    assert files() == ["losses.py", "report.pdf"]
    # A viewer saves an annotation by appending to the file, whose metadata stay.
    annotated = Path("report.pdf").read_bytes() + b"99 0 obj <</Type /Annot>> endobj\n"
    Path("report.pdf").write_bytes(annotated)
    assert "left alone" in symloss("report losses.py:first --out report.pdf", status=1)
    assert Path("report.pdf").read_bytes() == annotated


def test_report_without_tex_leaves_the_source(symloss, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "install" in symloss("report losses.py:first --out report.pdf", status=1).lower()
    assert files() == ["losses.py", "report.tex"]
    Path("report.tex").write_text("Mine.")
    symloss("report losses.py:first --out report.pdf", status=1)
    assert Path("report.tex").read_text() == "Mine."
    Path("report.pdf").write_bytes(b"%PDF mine")
    assert "left alone" in symloss("report losses.py:first --out report.pdf", status=1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("derive bce_with_logit", "did you mean bce_with_logits"),
        ("derive losses", "did you mean losses.py"),
        ("check qqq", "see `symloss list`"),
        ("check losses.py:frist", "did you mean first"),
        ("check loses.py", "did you mean losses.py"),
        ("derive no_such_module:first", "No module named 'no_such_module'"),
        ("derive broken.py", "error: broken.py:2: ValueError: [/bold] :smile:"),
        ("report mse --out report.docx", ".tex, .pdf or .md"),
        ("report losses.py:first --out losses.py/report.md", "losses.py"),
        ("generate", "symloss generate losses.py --out kernels"),
        ("generate losses.py --out my-kernels --watch", "is not Python"),
    ],
)
def test_mistakes_get_a_message(symloss, command, message):
    Path("broken.py").write_text("\nraise ValueError('[/bold] :smile:')")
    assert message in symloss(command, status=1)


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "symloss", "generate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "[tool.symloss]" in done.stdout
    assert {"sympy", "numpy", "numba"}.isdisjoint(done.stderr.split())


def test_version(symloss):
    assert symloss("--version").startswith("symloss 0.")


def test_an_ascii_stdout_takes_any_text():
    Path("greek.py").write_text(LOSSES.replace("first", "λ"), "utf-8")
    command = [sys.executable, "-m", "symloss", "derive", "greek.py:λ"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert done.returncode == 0, done.stderr
    assert rb"\u03bb" in done.stdout


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pytest.importorskip("pty").openpty()
    command = [sys.executable, "-m", "symloss", "check", "mse"]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        output = b""
        while b"passed" not in output:
            output += os.read(screen, 4096)
    os.close(screen)
    assert process.returncode == 0
    assert b"\x1b[2K" in output and b"[0/1]" not in output
