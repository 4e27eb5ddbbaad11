"""Pairs, positions and maxima give on a device what they do on the CPU, and sorts are refused."""

import numpy as np
import pytest

import symloss as sl
import symloss_kernels as kernels

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("columns", [3, 37])
def test_pairs_within_a_row(target, columns):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(2, columns)).astype(np.float32), rng.integers(3, size=(2, columns))
    found = target.run(kernels.ranknet.value_and_grad, *arrays)
    for mine, theirs in zip(found, kernels.ranknet.value_and_grad(*arrays), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-5, atol=1e-6)


def test_fixed_indices_and_a_learned_vector_given_by_row(target):
    arrays = np.float32([0.3, -1, 2]), np.array([0, 1, 3]), np.float32([[-1, 0, 1.5]] * 3)
    found = target.run(kernels.ordered_logit.grad, *arrays)
    for mine, theirs in zip(found, kernels.ordered_logit.grad(*arrays), strict=True):
        np.testing.assert_array_equal(mine, theirs)


def test_what_does_not_run_there_is_refused_by_name(target):
    row = np.float32([1, 2, 3])
    with pytest.raises(sl.InputTypeError, match=r"list_mle takes a sort.* not run on a GPU"):
        target.run(kernels.list_mle.value, row, row)
    with pytest.raises(sl.InputTypeError, match="`groups` does not run on a GPU"):
        target.run(kernels.ranknet.value, row, row, groups=[1, 1, 2])
