"""A learned vector is shared by all samples, and its derivatives are summed."""

import numpy as np
import pytest
import torch

import symloss as sl
from symloss_kernels import ordered_logit

SCORE, LEVEL, CUTS = np.array([0.3, -1, 2, 0.5]), np.array([0, 1, 3, 2]), np.array([-1.0, 0, 1.5])


def reference(score, cuts):
    ends = torch.tensor([torch.inf])
    below = torch.sigmoid(torch.cat([-ends, cuts, ends]) - score[:, None])
    return -below.diff()[range(len(score)), LEVEL].log().mean()


def test_every_method_agrees_with_pytorch():
    point, vector = tuple(map(torch.tensor, (SCORE, CUTS))), (SCORE[::-1].copy(), CUTS**2)
    value, gradient = ordered_logit.value_and_grad(SCORE, LEVEL, cuts=CUTS)
    diagonal = ordered_logit.grad_hess(SCORE, LEVEL, cuts=CUTS)[1]
    product = ordered_logit.hvp(SCORE, LEVEL, cuts=CUTS, vector=vector)
    hessian = torch.autograd.functional.hessian(reference, point)
    np.testing.assert_allclose(value, reference(*point))
    for i in range(2):
        np.testing.assert_allclose(gradient[i], torch.func.grad(reference, i)(*point))
        np.testing.assert_allclose(diagonal[i], hessian[i][i].diag())
        np.testing.assert_allclose(product[i], sum(map(np.dot, hessian[i], vector)))


def test_it_does_not_widen_the_data_and_is_not_summed_without_a_reduction():
    narrow = SCORE.astype(np.float32)
    total = ordered_logit.grad(narrow, LEVEL, cuts=list(CUTS), reduction="sum")[1]
    each = ordered_logit.grad(narrow, LEVEL, cuts=CUTS, reduction="none")[1]
    assert (total.dtype, each.shape) == (np.float32, (4, 3))
    np.testing.assert_allclose(total, each.sum(axis=0), rtol=1e-6)


def test_cut_points_that_fall_give_no_probability():
    values = ordered_logit(SCORE, LEVEL, cuts=[0, -1, 2], reduction="none")
    assert np.isnan(values).tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("cuts", "cause"), [(1.0, "takes a vector of one or more"), ([0, 1], "level is 3.0 and K is 2")]
)
def test_a_mistake_is_named(cuts, cause):
    with pytest.raises(sl.InputError, match=cause):
        ordered_logit(SCORE, LEVEL, cuts=cuts)
