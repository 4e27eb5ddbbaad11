"""A kernel as a Python object, and the machine code behind it."""

import copy
import inspect
import pickle
import platform
import pydoc
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from symloss.backends.cpu import compile
from symloss.errors import DefinitionError, InputError
from symloss.functions.logarithmic import power
from symloss.ir import graph
from symloss.ir import signature as s
from symloss.ir.signature import Array, Parameter
from symloss.passes import precision


def test_methods_have_the_real_names(square, softmax):
    options = "reduction='mean', sample_weight=None, out=None, n_threads=None"
    assert str(inspect.signature(square)) == f"(prediction, target, *, {options})"
    own = "vector, class_weight=None, ignore_index=None"
    assert (
        str(inspect.signature(softmax.hvp)) == f"(logits, label, *, {own}, {options}, groups=None)"
    )
    assert square(target=1, prediction=4) == 9
    for documented in (square, square.grad_hess):
        text = pydoc.plain(pydoc.render_doc(documented))
        assert "(x - y)²" in text
        assert "formula" not in text.split("(x - y)²")[0]
        assert re.search(r"grad_hess\(\W*(self,\W+)?prediction,\W+target", text)


def test_any_names_will_do(make_kernel):
    arrays = [Array(name, s.REAL) for name in ("self", "np", "λ", "_route", "______arguments")]
    functions = [lambda *inputs: sum(inputs), *[lambda *inputs: [1]] * 3]
    kernel = make_kernel("odd", arrays, [Parameter("value", s.REAL)], functions)
    assert kernel(self=1, np=2, λ=3, _route=4, ______arguments=5, value=6) == 21
    with pytest.raises(TypeError, match="'value'"):
        kernel(1, 2, 3, 4, 5)
    for name in ("out", "x): pass #", "lambda"):
        with pytest.raises(DefinitionError, match="cannot be called"):
            make_kernel("bad", [Array(name, s.REAL)], (), functions)


def forbid_compiling(monkeypatch):
    monkeypatch.setattr(compile, "cached", None)
    monkeypatch.setattr(precision, "lower", None)


def test_parameters_weights_and_reductions_compile_nothing(make_kernel, monkeypatch):
    functions = [lambda x, p: power(x, p), *[lambda *inputs: [0]] * 3]
    kernel = make_kernel("power", [Array("x", s.POSITIVE)], [Parameter("p", s.REAL, 2)], functions)
    x = np.array([1.0, 4.0])
    assert kernel(x) == 8.5
    assert len(kernel.assembly("value", "float64")) < 20_000  # A square, not a power.
    forbid_compiling(monkeypatch)
    assert kernel(x, p=0.5, reduction="sum") == pytest.approx(3)
    assert kernel(x, p=np.float32(3), sample_weight=x) == pytest.approx(257 / 5)
    assert kernel(x, p=-1, reduction="none") == pytest.approx([1, 0.25])


def test_a_scheduled_parameter_is_checked_and_used_at_every_call(logistic):
    z, y = np.zeros(3, np.float32), np.ones(3, np.float32)
    for weight in (2.0, 3, 1.0, 0.1, 1.0, 2.0**127):
        assert logistic(z, y, pos_weight=weight) == pytest.approx(weight * np.log(2))
    for weight in (-1.0, 1e-60, 1e60, np.nan):
        with pytest.raises(InputError, match="pos_weight"):
            logistic(z, y, pos_weight=weight)


def test_a_vector_parameter_may_change_in_place(picked):
    scores, labels, weights = np.ones((2, 2)), np.array([0, 1]), np.array([1.0, 2.0])
    assert picked(scores, labels, class_weight=weights, reduction="sum") == -3
    weights[1] = 5
    assert picked(scores, labels, class_weight=weights, reduction="sum") == -6
    weights[1] = -5
    with pytest.raises(InputError, match=r"class_weight\[1\] is -5"):
        picked(scores, labels, class_weight=weights, reduction="sum")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 4),
        ({"ignore_index": 1}, 2),
        ({"class_weight": [1, 10, 100]}, 121),
        ({"class_weight": 3, "sample_weight": [1, 2, 0, 4]}, 21),
        ({"sample_weight": 0}, 0),
        ({"sample_weight": 1e-200}, 4e-200),
    ],
)
def test_the_denominator_is_what_the_mean_divides_by(softmax, rng, options, expected):
    arrays = rng.normal(size=(4, 3)), [0, 1, 1, 2]
    assert softmax.denominator(*arrays, **options) == pytest.approx(expected, rel=1e-15, abs=0)
    if expected:
        total = softmax(*arrays, reduction="sum", **options)
        assert softmax(*arrays, **options) == pytest.approx(total / expected)


def test_threads_that_trace_one_expression_get_one_node(monkeypatch):
    both_missed = threading.Barrier(2, timeout=10)

    class Meeting(graph.Node):
        def __init__(self):
            both_missed.wait()

    monkeypatch.setattr(graph, "Node", Meeting)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(graph.variable, ["raced"] * 2, [graph.Varies.NEVER] * 2)
    assert first is second


def test_copies_share_the_compiled_code(softmax, monkeypatch):
    expected = softmax([1.0, 2.0], 0)
    forbid_compiling(monkeypatch)
    for twin in (pickle.loads(pickle.dumps(softmax)), copy.deepcopy(softmax)):
        assert twin([1.0, 2.0], 0) == expected
        assert (twin.signature, twin.__name__) == (softmax.signature, "softmax")


def test_methods_pickle(square):
    assert pickle.loads(pickle.dumps(square.grad))(3, 1) == 4


@pytest.mark.parametrize(("name", "columns"), [("logistic", 1), ("softmax", 3), ("softmax", 1000)])
def test_the_arithmetic_is_in_vectors(request, name, columns):
    code = request.getfixturevalue(name).assembly("value_and_grad", np.float32, columns)
    x86 = platform.machine() in ("x86_64", "AMD64")
    vector, scalar = (r"vfmadd\d+ps", r"vfmadd\d+ss") if x86 else (r"fmla.*4s", r"fmadd\s+s")
    assert len(re.findall(vector, code)) >= 8
    assert not re.search(scalar, code)
