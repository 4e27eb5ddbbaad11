"""Kernels of formulas written by hand, so that the runtime is tested without the generator."""

import os
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from symloss.functions.exponential import exp
from symloss.functions.logarithmic import log1p
from symloss.functions.logistic import sigmoid, softplus
from symloss.ir import signature as s
from symloss.ir.formula import Formula
from symloss.ir.ops import (
    at_label,
    below_max,
    others,
    pick,
    row_rest,
    row_sum,
    times,
    uncancelled,
    where,
)
from symloss.ir.signature import Array, Parameter, Signature
from symloss.runtime.kernel import Kernel

CLASS_OPTIONS = (
    Parameter("class_weight", s.NON_NEGATIVE, 1.0, vector=True),
    Parameter("ignore_index", s.IGNORED_LABEL),
)


def kernel_of(name, arrays, parameters, functions, wrt=None, doc=""):
    signature = Signature(name, tuple(arrays), tuple(parameters), wrt or (arrays[0].name,))
    return Kernel(Formula.trace(signature, *functions), doc)


@pytest.fixture(scope="session")
def make_kernel():
    return kernel_of


@pytest.fixture(scope="session")
def square():
    arrays = Array("prediction", s.REAL), Array("target", s.REAL)
    functions = (
        lambda x, y: (x - y) ** 2,
        lambda x, y: [2 * (x - y)],
        lambda x, y: [2],
        lambda x, y, v: [2 * v],
    )
    return kernel_of("square", arrays, (), functions, doc="The squared error (x - y)².")


@pytest.fixture(scope="session")
def logistic():
    def curvature(z, y, w):
        return (w * y + (1 - y)) * sigmoid(z) * sigmoid(-z)

    functions = (
        lambda z, y, w: times(w * y, softplus(-z)) + times(1 - y, softplus(z)),
        lambda z, y, w: [(1 - y) * sigmoid(z) - w * y * sigmoid(-z)],
        lambda z, y, w: [curvature(z, y, w)],
        lambda z, y, w, v: [curvature(z, y, w) * v],
    )
    arrays = Array("logit", s.REAL), Array("target", s.PROBABILITY)
    return kernel_of("logistic", arrays, [Parameter("pos_weight", s.POSITIVE, 1.0)], functions)


@pytest.fixture(scope="session")
def softmax():
    def parts(z):
        powers = exp(below_max(z))
        return powers, 1 / (1 + row_rest(powers))

    def value(z, y, w):
        return times(pick(w, y), log1p(row_rest(parts(z)[0])) - pick(below_max(z), y))

    def gradient(z, y, w):
        powers, scale = parts(z)
        return [pick(w, y) * scale * where(at_label(y), -pick(others(powers), y), powers)]

    def diagonal(z, y, w):
        powers, scale = parts(z)
        return [pick(w, y) * scale * scale * powers * others(powers)]

    def product(z, y, w, v):
        powers, scale = parts(z)
        return [pick(w, y) * scale * powers * (v - scale * row_sum(powers * v))]

    arrays = Array("logits", s.REAL, vector=True), Array("label", s.LABEL)
    functions = value, gradient, diagonal, product, lambda z, y, w: pick(w, y)
    return kernel_of("softmax", arrays, CLASS_OPTIONS, functions)


@pytest.fixture(scope="session")
def picked():
    functions = (
        lambda x, y, w: -times(pick(w, y), pick(x, y)),
        lambda x, y, w: [where(at_label(y), -pick(w, y), 0)],
        lambda x, y, w: [0],
        lambda x, y, w, v: [0],
        lambda x, y, w: pick(w, y),
    )
    arrays = Array("scores", s.REAL, vector=True), Array("label", s.LABEL)
    return kernel_of("picked", arrays, CLASS_OPTIONS, functions)


@pytest.fixture(scope="session")
def dot():
    """sign * Σ a b, differentiated in both rows."""
    functions = (
        lambda a, b, y: y * row_sum(a * b),
        lambda a, b, y: [y * b, y * a],
        lambda a, b, y: [0, 0],
        lambda a, b, y, u, v: [y * v, y * u],
    )
    arrays = Array("a", s.REAL, True), Array("b", s.LOG_PROBABILITY, True), Array("sign", s.SIGN)
    return kernel_of("dot", arrays, (), functions, wrt=("a", "b"))


@pytest.fixture(scope="session")
def cancelling():
    """e^x - 1 - x as typed: the working dtype serves large x, twice that small x, Arb tiny x."""

    def value(x):
        return uncancelled(exp(x) - 1 - x, exp(x) / 4)

    functions = (
        value,
        lambda x: [uncancelled(exp(x) - 1, exp(x) / 4)],
        lambda x: [exp(x)],
        lambda x, v: [exp(x) * v],
    )
    return kernel_of("cancelling", [Array("x", s.REAL)], (), functions)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def in_new_process(tmp_path):
    """Run a script that finds `np` and the given objects, unpickled, in its globals."""

    def run(script, environment=(), **objects):
        path = tmp_path / "objects.pickle"
        path.write_bytes(pickle.dumps(objects))
        start = "import pickle, sys, numpy as np\n"
        start += "globals().update(pickle.load(open(sys.argv[1], 'rb')))\n"
        command = [sys.executable, "-c", start + textwrap.dedent(script), path]
        environment = os.environ | dict(environment)
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
