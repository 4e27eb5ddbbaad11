import ast
import inspect
import subprocess
import sys

import pytest

import symloss_kernels
from symloss.emit.package import index_files, stub_source
from symloss.ir.methods import METHODS

IMPORT = """
import sys, kernels
assert dir(kernels) == kernels.__all__ == ["first", "second"]
from kernels import first
assert first is kernels.first and first.grad([1.0]) == [4.0]
assert "kernels._second" not in sys.modules and "sympy" not in sys.modules
try:
    kernels.frist
except AttributeError as error:
    print(error)
"""


def test_a_kernel_loads_its_own_module_only(generated):
    assert generated.python(IMPORT) == "kernels has no kernel 'frist'; it has first, second"


def test_kernels_may_be_called_after_anything_that_the_index_uses(workspace):
    names = ["sys", "importlib", "name", "kernel", "globals"]
    for file, text in index_files(names).items():
        workspace.write(f"kernels/{file}", text)
    for name in names:
        workspace.write(f"kernels/_{name}.py", f"kernel = {name!r}")
    assert workspace.python(f"from kernels import *; print({', '.join(names)})").split() == names


@pytest.mark.parametrize("name", symloss_kernels.__all__)
def test_a_stub_has_the_real_arguments_and_the_formula(name):
    kernel = getattr(symloss_kernels, name)
    source = inspect.getsource(sys.modules[f"symloss_kernels._{name}"])
    stub = {}
    exec(compile(ast.parse(stub_source(kernel.signature, source)), "stub", "exec"), stub)
    assert "loss = " in stub[f"_{name}"].__doc__
    for method in METHODS:
        declared = inspect.signature(getattr(stub[f"_{name}"], method)).parameters.values()
        real = inspect.signature(getattr(kernel, method)).parameters.values()
        assert [x.replace(annotation=x.empty) for x in declared] == list(real)


def test_the_package_passes_ruff(generated):
    pytest.importorskip("ruff")
    ours = ["kernels/__init__.py", *map(str, generated.out.glob("*.pyi"))]
    for command in (["check", "--select=E,F,W,I,B,UP", "kernels"], ["format", "--diff", *ours]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--line-length=100"]
        done = subprocess.run(ruff, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
