import re

import numpy as np
import pytest
import sympy as sp

import symloss as sl
from symloss.check.references import References
from symloss.runtime import cuda
from symloss.runtime.kernel import Kernel

pytestmark = pytest.mark.cuda


@sl.loss(requires=lambda x, y, gap: x + gap < y)
def ordered(x: sl.Real, y: sl.Real, *, gap: sl.Real = 0):
    return y - x


@sl.loss(
    requires=lambda x, p, label: (
        x * sl.one_hot(label) <= sl.pick(p, label) + sl.sum(p),
        sp.Eq(sl.sum(p), 1),
    )
)
def shares(
    x: sl.Vector[sl.Real],
    p: sl.Vector[sl.Probability],
    label: sl.Label,
    *,
    ignore_index: sl.IgnoredLabel = -100,
):
    return sl.sum(x * p)


X = np.float32([[0, np.nan, 0], [0, 0, 2], [3, 0, 0]])
P = np.float32([[0.1, 0.2, 0.7], [0.5, 0.5, 0], [0.5, 0.25, 0]])


@pytest.mark.parametrize(
    ("loss", "arrays", "cause"),
    [
        (ordered, (X, np.ones_like(X)), "[1, 2] gap is 0.0, x is 2.0 and y is 1.0"),
        (shares, (X, P, np.array([1, 2, 0])), "[1, 2] x is 2.0"),
        (shares, (X, P, np.array([1, -100, 1])), "[2] sum(p) is 0.75"),
    ],
)
def test_a_broken_relation_has_the_message_of_the_cpu(target, loss, arrays, cause):
    method = Kernel(References(loss.derivation).stable).value_and_grad
    with pytest.raises(sl.InputError, match=re.escape(cause)) as on_cpu:
        method(*arrays)
    results = method(*target.put(arrays))
    assert all(np.isnan(result).all() for result in target.get(results))
    with pytest.raises(sl.InputError, match=f"^{re.escape(str(on_cpu.value))} .*on the GPU"):
        cuda.synchronize()

    first = tuple(x[:1] for x in arrays)
    np.testing.assert_allclose(target.get(method(*target.put(first)))[1], method(*first)[1])
    cuda.synchronize()
