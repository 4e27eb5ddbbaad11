import json
import ntpath
import os
import shutil

import pytest

from symloss.build import build_cache, files, folder, products
from symloss.build.folder import MANIFEST
from symloss.errors import SymlossError

INDEX = {"__init__.py", "__init__.pyi", "py.typed", MANIFEST}
FIRST, SECOND = {"_first.py", "_first.pyi"}, {"_second.py", "_second.pyi"}


def changed(before, after):
    return {name for name in {*before, *after} if before.get(name) != after.get(name)}


def test_an_unchanged_project_is_neither_built_nor_touched(generated, monkeypatch):
    before = generated.snapshot(generated.root)
    monkeypatch.delattr(products, "build_cached")
    assert generated.generate() == generated.check() == ""
    assert generated.snapshot(generated.root) == before
    assert set(generated.snapshot()) == INDEX | FIRST | SECOND


def test_only_the_changed_definition_is_rebuilt(generated):
    before = generated.snapshot()
    generated.define(preamble="# The lines move.\n", first=4, second=3)
    assert generated.check().splitlines() == [
        "stale kernels/_first.py: out of date",
        "stale kernels/_first.pyi: out of date",
    ]
    assert generated.snapshot() == before
    assert generated.generate().startswith("built kernel first in ")
    assert changed(before, generated.snapshot()) == FIRST | {MANIFEST}


def test_a_new_generator_that_writes_the_same_touches_only_the_manifest(generated, monkeypatch):
    before = generated.snapshot()
    monkeypatch.setattr(products, "build_key", lambda x: f"newer {build_cache.build_key(x)}")
    assert "_first.py: out of date" in generated.check()
    assert generated.generate().count("unchanged kernel") == 2
    assert changed(before, generated.snapshot()) == {MANIFEST}
    assert generated.check() == ""


def test_the_next_import_runs_the_new_kernel_within_the_same_second(generated):
    module = generated.out / "_first.py"
    generated.define(first=4, second=3)
    generated.generate()
    generated.define(first=2, second=3)
    generated.generate()
    old = module.stat()
    assert generated.value("first") == 2
    shutil.copytree(generated.out / "__pycache__", generated.root / "bytecode")
    generated.define(first=4, second=3)
    generated.generate()
    # As if a process that imported the old module wrote its bytecode late.
    shutil.copytree(generated.root / "bytecode", generated.out / "__pycache__", dirs_exist_ok=True)
    assert module.stat().st_size == old.st_size
    assert int(module.stat().st_mtime) != int(old.st_mtime)
    assert generated.value("first") == 4


def test_a_deleted_definition_takes_its_files_and_no_others(generated):
    generated.write("kernels/_mine.py", "mine")
    generated.define(first=2)
    assert "_second.py: its definition is gone" in generated.check()
    assert "removed kernels/_second.py" in generated.generate()
    assert set(generated.snapshot()) == INDEX | FIRST | {"_mine.py"}
    assert "second" not in (generated.out / "__init__.py").read_text()
    assert generated.check() == ""


def test_a_missing_file_is_noticed_and_restored(generated):
    content = (generated.out / "_first.py").read_bytes()
    (generated.out / "_first.py").unlink()
    assert generated.check() == "stale kernels/_first.py: missing"
    generated.generate()
    assert (generated.out / "_first.py").read_bytes() == content
    assert generated.check() == ""


def test_an_edited_file_is_neither_replaced_nor_deleted(generated):
    module = generated.out / "_first.py"
    mine = module.read_text() + "# Mine now.\n"
    module.write_text(mine)
    assert generated.check() == "stale kernels/_first.py: edited by hand"
    generated.define(first=4, second=3)
    assert "error kernels/_first.py was edited by hand" in generated.generate()
    generated.define(second=3)
    assert "kept kernels/_first.py" in generated.generate()
    assert module.read_text() == mine
    assert generated.check() == ""


@pytest.mark.parametrize("name", ["_first.py", "__init__.py"])
def test_a_file_of_the_users_is_never_replaced(workspace, name):
    workspace.define(first=2)
    workspace.write(f"kernels/{name}", "mine")
    try:
        message = workspace.generate()
    except SymlossError as error:
        message = str(error)
    assert f"kernels/{name} was not written by symloss" in message
    assert workspace.contents() == {name: b"mine"}


def test_a_source_on_another_drive(workspace, monkeypatch):
    monkeypatch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("C:/losses.py", "D:/kernels"))
    workspace.define(first=2)
    workspace.define("more.py", second=3)
    assert "built kernel first" in workspace.generate("losses.py")
    assert "removed" not in workspace.generate("more.py")
    assert workspace.generate("losses.py") == ""
    (workspace.root / "more.py").unlink()
    assert "removed kernels/_second.py" in workspace.generate("losses.py")


def test_a_link_is_not_ours(generated):
    module = generated.out / "_first.py"
    module.symlink_to(module.rename(generated.root / "moved.py"))
    generated.define(first=4, second=3)
    assert "error kernels/_first.py" in generated.generate()
    assert module.is_symlink()


def test_a_checkout_with_other_line_endings_is_up_to_date(generated):
    for path in [*generated.out.iterdir(), generated.root / "losses.py"]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert generated.check() == ""


def test_a_lost_manifest_is_rebuilt_from_files_that_are_right(generated):
    before = generated.snapshot()
    generated.write(f"kernels/{MANIFEST}", "<<<<<<< HEAD")
    with pytest.raises(SymlossError, match="damaged"):
        generated.generate()
    (generated.out / MANIFEST).unlink()
    assert "error" not in generated.generate()
    assert changed(before, generated.snapshot()) == {MANIFEST}
    assert (generated.out / MANIFEST).read_bytes() == before[MANIFEST][0]


def test_a_manifest_speaks_for_its_own_folder_only(generated):
    manifest = json.loads((generated.out / MANIFEST).read_text())
    manifest["files"]["../losses.py"] = manifest["files"]["_first.py"]
    generated.write(f"kernels/{MANIFEST}", json.dumps(manifest))
    with pytest.raises(SymlossError, match="outside its folder"):
        generated.generate()


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("def broken(:\n", "losses.py:7: SyntaxError"),
        ("import no_such_module\n", "losses.py:7: ModuleNotFoundError"),
        ("raise SystemExit\n", "losses.py:7: SystemExit: it exits when imported"),
        (
            "@sl.loss\ndef second(x: sl.Real):\n    return sp.zeta(x)\n",
            "losses.py:9: second: `zeta`",
        ),
    ],
)
def test_a_broken_source_keeps_all_outputs(generated, ending, message):
    before = generated.snapshot()
    generated.write("losses.py", generated.source(first=2) + ending)
    assert generated.generate().startswith(f"error {message}")
    assert generated.check().startswith(f"error {message}")
    assert generated.snapshot() == before


def test_a_failed_check_keeps_the_last_good_output_and_stops_no_other(generated):
    before = generated.snapshot()
    text = generated.source(first=4, second=3)
    generated.write(
        "losses.py", text.replace("loss\ndef s", "loss(closed_grad=lambda x: x)\ndef s")
    )
    assert "error losses.py:7: second failed its checks" in generated.generate()
    assert changed(before, generated.snapshot()) == FIRST | {MANIFEST}


def test_a_definition_that_moved_to_a_broken_source_stays(generated):
    before = generated.snapshot()
    generated.configure("losses.py", "other.py")
    generated.define(first=2)
    generated.define("other.py", "1 / 0", second=3)
    assert generated.generate() == "error other.py:3: ZeroDivisionError: division by zero"
    assert generated.snapshot() == before
    generated.define("other.py", second=3)
    assert generated.generate() == ""
    assert changed(before, generated.snapshot()) == {MANIFEST}


def test_generating_from_one_file_leaves_the_others_kernels(workspace):
    workspace.define("a.py", first=2)
    workspace.define("b.py", second=3)
    workspace.generate("a.py")
    workspace.generate("b.py")
    assert set(workspace.snapshot()) == INDEX | FIRST | SECOND
    assert '["first", "second"]' in (workspace.out / "__init__.py").read_text()

    before = workspace.snapshot()
    workspace.define("b.py", first=4, second=3)
    assert "has a kernel first from a.py" in workspace.generate("b.py")
    assert workspace.snapshot() == before

    workspace.define("b.py", second=3)
    (workspace.root / "a.py").unlink()
    workspace.generate("b.py")
    assert set(workspace.snapshot()) == INDEX | SECOND


class Killed(BaseException):
    pass


def test_a_run_that_dies_after_any_write_is_mended_by_the_next(generated, monkeypatch):
    start = generated.contents()
    writes_left = 0

    def write_and_die(path, content):
        nonlocal writes_left
        files.write_atomically(path, content)
        writes_left -= 1
        if writes_left == 0:
            (path.parent / f"{files.DRAFT_PREFIX}1").write_text("half a fi")
            raise Killed

    monkeypatch.setattr(folder, "write_atomically", write_and_die)
    for writes in range(1, 100):
        generated.define(first=4)
        writes_left = writes
        try:
            generated.generate()
            break
        except Killed:
            index = {}
            exec((generated.out / "__init__.py").read_text(), index)
            assert all((generated.out / f"_{name}.py").exists() for name in index["__all__"])
        # The definitions change again, so the next run cannot tell our files by their content.
        generated.define(first=2, second=3)
        assert "error" not in generated.generate()
        assert generated.contents() == start
    assert 10 < writes < 99


def test_reports_follow_their_definitions(workspace):
    workspace.configure("losses.py", reports="reports")
    comparison = 'both = sl.Comparison("both", [first, second], doc="Two parabolas.")'
    workspace.write("losses.py", workspace.source(first=2, second=3) + comparison)
    assert "error" not in workspace.generate()
    reports = workspace.root / "reports"
    before = workspace.snapshot(reports)
    assert {name.partition(".")[0] for name in before} >= {"first", "second", "both"}
    assert b"Two parabolas." in before["both.tex"][0]
    assert set(workspace.snapshot()) == INDEX | FIRST | SECOND

    workspace.write("losses.py", workspace.source(first=4, second=3) + comparison)
    assert "reports/both.md: out of date" in workspace.check()
    workspace.generate()
    rewritten = {"first.tex", "first.md", "both.tex", "both.md", MANIFEST}
    assert changed(before, workspace.snapshot(reports)) == rewritten

    workspace.define(second=3)
    workspace.generate()
    assert set(workspace.snapshot(reports)) == {"second.tex", "second.md", MANIFEST}
