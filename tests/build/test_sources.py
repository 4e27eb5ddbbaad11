import codecs
import os
import py_compile
import sys

import pytest

from symloss.build.config import configure
from symloss.build.inputs import Inputs
from symloss.build.project import load_project
from symloss.errors import SymlossError

FACTORY = """
import symloss as sl
def make(scale):
    @sl.loss
    def inner(x: sl.Real):
        return scale * x**2
    return inner
shared = make(5)
"""


def load():
    return load_project(configure([], None, None, Inputs()), Inputs())


def scales():
    project = load()
    assert project.errors == []
    return {x.name: x.definitions[0].expression.as_coeff_Mul()[0] for x in project.entries}


def test_a_file_owns_what_it_makes_but_not_what_it_imports(workspace):
    workspace.write("helper.py", FACTORY)
    imports = "from symloss.catalog import mse\nfrom helper import make, shared\nmade = make(7)"
    workspace.define(preamble=imports, first=2, _private=3)
    assert scales() == {"made": 7, "first": 2}
    assert load().entries[0].definitions[0].name == "made"


def test_all_names_the_definitions(workspace):
    workspace.write("helper.py", FACTORY)
    workspace.define(preamble="from helper import shared\n__all__ = ['shared']", first=2)
    assert scales() == {"shared": 5}


def test_a_package_that_exports_a_sources_loss_does_not_take_it_over(workspace):
    workspace.write("project/__init__.py", "from project.losses import made")
    workspace.write("project/helper.py", FACTORY)
    workspace.write("project/losses.py", "from .helper import make\nmade = make(7)")
    for source in ("project.losses", "project/losses.py", "project/**/l*.py"):
        workspace.configure(source)
        assert scales() == {"made": 7}


def test_each_source_has_its_own_helpers(workspace):
    for folder, name, scale in (("a", "first", 2), ("b", "second", 3)):
        workspace.write(f"{folder}/helper.py", f"SCALE = {scale}")
        workspace.define(f"{folder}/signal.py", "from helper import SCALE", **{name: "SCALE"})
    workspace.configure("*/*.py")
    search_path, signal = sys.path.copy(), sys.modules["signal"]
    assert scales() == {"first": 2, "second": 3}
    assert (sys.path, sys.modules["signal"]) == (search_path, signal)


@pytest.mark.parametrize("source", ["losses.py", "losses"])
def test_an_edit_that_bytecode_would_hide_is_seen(workspace, source):
    workspace.configure(source)
    for scale in (2, 3):
        workspace.write("helper.py", f"SCALE = {scale}")
        workspace.define(preamble="from helper import SCALE", first="SCALE", second=scale)
        for name in ("helper.py", "losses.py"):
            os.utime(name, (1e9, 1e9))
            if scale == 2:
                py_compile.compile(name)
        assert scales() == {"first": scale, "second": scale}


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    ],
)
def test_files_are_read_as_python_reads_them(workspace, encode):
    workspace.write("losses.py", encode(workspace.source(größe=2)))
    assert scales() == {"größe": 2}


def test_sources_are_relative_to_pyproject(workspace, monkeypatch):
    workspace.define("a [draft]/losses.py", first=2)
    workspace.write(
        "pyproject.toml", '\ufeff[tool.symloss]\r\nsources = ["a [draft]/losses.py"]\r\nout = "k"'
    )
    monkeypatch.chdir("a [draft]")
    assert scales() == {"first": 2}
    assert configure([], None, None, Inputs()).out == workspace.root / "k"


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"first": 3}, "losses.py:4: first clashes with first at "),
        ({"First": 3}, "as some file systems ignore case"),
        ({"preamble": "__all__ = ['_init__']", "_init__": 3}, "cannot start with _"),
        ({"preamble": "__all__ = ['typo']", "second": 3}, "__all__ lists 'typo'"),
        ({"preamble": "from symloss.catalog import mse"}, "other.py defines no loss"),
        ({"preamble": "import helper"}, "helper.py:2: NameError"),
        ({"preamble": "\0"}, "null bytes"),
        ({"preamble": "Open = sl.Interval(1, 0)"}, "other.py:3: "),
    ],
)
def test_mistakes_in_sources(workspace, other, message):
    workspace.configure("losses.py", "other.py")
    workspace.write("helper.py", "\nundefined")
    workspace.define(first=2)
    workspace.define("other.py", **other)
    (error,) = load().errors
    assert message in error


def test_a_name_defined_twice_in_one_file(workspace):
    workspace.write("losses.py", workspace.source(first=2) + workspace.source(first=3))
    (error,) = load().errors
    assert "losses.py:11: first is already defined at line 5" in error


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("loses.py", "there is no file loses.py; did you mean losses.py?"),
        ("src/*.py", "src/*.py matches no Python file"),
        ("no.such.module", "No module named 'no'"),
        ("src/losses", "neither a .py file nor the name of a module"),
    ],
)
def test_sources_that_are_not_there(workspace, source, message):
    workspace.define(first=2)
    workspace.configure(source)
    (error,) = load().errors
    assert message in error


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("source = ['a.py']", "no key `source`; did you mean sources"),
        ("sources = 'a.py'", "`sources` is 'a.py', but takes a list"),
        ("sources = []", "takes a list"),
        ("sources = ['a.py']\nout = 3", "`out` is 3"),
        ("sources = ['a.py']", "give --out, or set `out`"),
        ("out = 'k'", "set `sources`"),
        ("sources = [", "not valid TOML"),
        ("sources = ['a.py']\nout = 'my-kernels'", "`import my-kernels` is not Python"),
        ("sources = ['a.py']\nout = 'lambda'", "is not Python"),
        ("sources = ['a.py']\nout = 'math'", "`math` is taken"),
        ("sources = ['a.py']\nout = 'k'\nreports = 'k/'", "a folder each"),
        ("sources = ['a.py']\nout = 'k'\nreports = 'pyproject.toml'", "is a file"),
    ],
)
def test_mistakes_in_the_configuration(workspace, table, message):
    workspace.write("pyproject.toml", f"[tool.symloss]\n{table}")
    with pytest.raises(SymlossError, match=message):
        load()


def test_an_output_folder_may_not_hide_a_module(workspace):
    workspace.write("pyproject.toml", "[tool.symloss]\nsources = ['losses.py']\nout = 'losses'")
    workspace.write("losses.py", "")
    with pytest.raises(SymlossError, match="would hide"):
        load()


def test_an_edit_that_keeps_size_and_times_is_noticed(workspace, monkeypatch):
    workspace.define(first=2)
    path, inputs = workspace.root / "losses.py", Inputs()
    # On Windows, `st_ctime` is the time of creation, so no field need change.
    status = path.stat()
    monkeypatch.setattr(type(path), "stat", lambda *_, **options: status)
    inputs.note(path)
    assert inputs.as_of_now() == inputs
    path.write_text(workspace.source(first=3))
    is_noticed = inputs.as_of_now() != inputs
    monkeypatch.undo()
    assert is_noticed
