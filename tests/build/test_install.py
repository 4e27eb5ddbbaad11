"""symloss as users get it: installed outside the checkout, from a wheel and from git."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]

USE = """
import sys, symloss, symloss_kernels
from symloss_kernels import mse
assert "sympy" not in sys.modules and "numba" not in sys.modules
assert all(module.__file__.startswith(sys.argv[1]) for module in (symloss, symloss_kernels))
print(mse([1.0, 3.0], [0.0, 0.0]))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel_of(copy):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", copy / "dist", copy)
    return next(copy.glob("dist/*.whl"))


def git_url_of(copy):
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *arguments)
    return f"git+{copy.as_uri()}"


@pytest.mark.parametrize("distribution_of", [wheel_of, git_url_of])
@pytest.mark.slow
def test_an_installed_symloss_works(workspace, tmp_path_factory, distribution_of):
    copy, site = tmp_path_factory.mktemp("copy"), tmp_path_factory.mktemp("site")
    for name in ("symloss", "generated"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore", ".gitattributes"):
        shutil.copy(CHECKOUT / name, copy)
    run(*PIP, "install", *OFFLINE, "--target", site, distribution_of(copy))
    shutil.rmtree(copy)

    env = os.environ | {"PYTHONPATH": str(site)}
    assert run(sys.executable, "-c", USE, site, env=env) == "5.0\n"
    for name in ("symloss/py.typed", "symloss_kernels/py.typed", "symloss_kernels/_mse.pyi"):
        assert (site / name).is_file()
    assert "1 of 1 passed" in run(site / "bin/symloss", "check", "mse", env=env)
    workspace.define(first=2)
    assert "built kernel first" in run(site / "bin/symloss", "generate", env=env)
    assert workspace.check() == ""
