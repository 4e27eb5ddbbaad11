import subprocess
import sys

import pytest

from symloss.build.config import configure
from symloss.build.generate import find_stale, generate
from symloss.build.inputs import Inputs

HEADER = "import sympy as sp\nimport symloss as sl\n"


class Workspace:
    """A user's folder. Tests keep to a few tiny losses, so that most builds are cached."""

    def __init__(self, root):
        self.root, self.out = root, root / "kernels"

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def source(self, preamble="", **scales):
        """The text of a file that defines each `name` as `scale * x**2`."""
        losses = (
            f"@sl.loss\ndef {name}(x: sl.Real):\n    return {scale} * x**2\n"
            for name, scale in scales.items()
        )
        return f"{HEADER}{preamble}\n{''.join(losses)}"

    def define(self, file="losses.py", preamble="", **scales):
        self.write(file, self.source(preamble, **scales))

    def configure(self, *sources, **more):
        lines = [f"{key} = {value!r}" for key, value in {"out": "kernels", **more}.items()]
        self.write(
            "pyproject.toml", "\n".join(["[tool.symloss]", f"sources = {[*sources]}", *lines])
        )

    def generate(self, *files):
        config = configure(files, self.out if files else None, None, Inputs())
        return self._lines(generate(config, Inputs(), lambda *progress: None))

    def check(self):
        return self._lines(find_stale(configure([], None, None, Inputs()), Inputs()))

    def _lines(self, events):
        lines = [f"{event.kind} {event.text}" for event in events]
        return "\n".join(lines).replace(f"{self.root}/", "")

    def snapshot(self, folder=None):
        """Each file's content and the time at which it was written."""
        files = (path for path in (folder or self.out).rglob("*") if path.is_file())
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}

    def contents(self, folder=None):
        return {name: content for name, (content, _) in self.snapshot(folder).items()}

    def python(self, code):
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def value(self, name):
        """The kernel's value at 1, which is its scale, as a new process finds it."""
        return float(self.python(f"from kernels import {name}; print({name}([1.0]))"))

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "symloss", "generate", *arguments]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    workspace = Workspace(tmp_path.resolve())
    workspace.configure("losses.py")
    return workspace


@pytest.fixture
def generated(workspace):
    workspace.define(first=2, second=3)
    assert "error" not in workspace.generate()
    return workspace
