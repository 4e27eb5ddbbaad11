"""Inputs of kinds that other libraries have got wrong, with values from 700-digit arithmetic."""

from math import inf
from typing import NamedTuple

import numpy as np
import pytest

import symloss_kernels


class Case(NamedTuple):
    kernel: str
    dtype: str
    arrays: list
    # Of the summed loss, and in the first array.
    value: float
    gradient: list
    rtol: float
    atol: float = 0
    parameters: dict | None = None


CASES = {
    "infinite_logit": Case(
        "bce_with_logits",
        "float64",
        [[inf, -inf, 0.5], [1.0, 0.0, 1.0]],
        0.4740769841801067,
        [0.0, 0.0, -0.37754066879814546],
        rtol=1e-13,
    ),
    "logit_zero": Case(
        "bce_with_logits",
        "float64",
        [[0.0, 0.0], [0.0, 1.0]],
        1.3862943611198906,
        [0.5, -0.5],
        rtol=1e-13,
    ),
    "overflowing_exponential": Case(
        "bce_with_logits", "float64", [[-850.0, 850.0], [1.0, 0.0]], 1700.0, [-1.0, 1.0], rtol=1e-13
    ),
    "confident_prediction": Case(
        "bce_with_logits",
        "float64",
        [[45.0], [1.0]],
        2.8625185805493937e-20,
        [-2.8625185805493937e-20],
        rtol=1e-13,
    ),
    "tiny_probability": Case(
        "bce",
        "float32",
        [[8.673617379884035e-19], [1.0]],
        41.58883083359672,
        [-1.152921504606847e18],
        rtol=4e-06,
    ),
    "large_common_offset": Case(
        "cross_entropy",
        "float32",
        [[[268435456.0, 268435456.0, 268435456.0]], [2]],
        1.0986122886681098,
        [[0.3333333333333333, 0.3333333333333333, -0.6666666666666666]],
        rtol=4e-06,
    ),
    "masked_logit": Case(
        "soft_cross_entropy",
        "float64",
        [[[1.5, -inf, -0.5]], [[0.75, 0.0, 0.25]]],
        0.6269280110429725,
        [[0.13079707797788245, 0.0, -0.13079707797788245]],
        rtol=1e-13,
    ),
    "ignored_label_with_weights_and_smoothing": Case(
        "cross_entropy",
        "float64",
        [[[0.5, -1.0, 2.0], [1.0, 1.0, 0.0]], [2, -1]],
        1.4896988130214794,
        [[0.5447905718351315, -0.026513279113369963, -0.5182772927217615], [0.0, 0.0, 0.0]],
        rtol=1e-13,
        parameters={"ignore_index": -1, "label_smoothing": 0.25, "class_weight": [1.0, 2, 4]},
    ),
    "every_label_ignored": Case(
        "cross_entropy",
        "float32",
        [[[0.5, -1.0]], [-100]],
        0.0,
        [[0.0, 0.0]],
        rtol=4e-06,
        parameters={"ignore_index": -100},
    ),
    "zero_target_at_log_of_zero": Case(
        "kl_div",
        "float64",
        [[[-0.5, -1.0, -inf]], [[0.5, 0.5, 0.0]]],
        0.05685281944005469,
        [[-0.5, -0.5, 0.0]],
        rtol=1e-13,
    ),
    "matching_distributions": Case(
        "kl_div",
        "float32",
        [[[-1.2039728164672852, -0.3566749393939972]], [[0.30000001192092896, 0.699999988079071]]],
        4.61090655784605e-10,
        [[-0.30000001192092896, -0.699999988079071]],
        rtol=4e-06,
        atol=1e-06,
    ),
    "almost_parallel_vectors": Case(
        "cosine_embedding",
        "float32",
        [[[1.0, 2.0, 3.0]], [[1.0, 2.0, 3.000244140625]], [1]],
        7.601837839503117e-10,
        [[3.7366508121230015e-06, 7.473301624246003e-06, -6.227751353538336e-06]],
        rtol=0.05,
        parameters={"margin": 0.0},
    ),
    "zero_beta_at_zero_residual": Case(
        "smooth_l1",
        "float32",
        [[2.0, 3.0], [2.0, 1.0]],
        2.0,
        [0.0, 1.0],
        rtol=4e-06,
        parameters={"beta": 0.0},
    ),
    "small_power_at_saturation": Case(
        "focal",
        "float32",
        [[25.0, -25.0], [1.0, 0.0]],
        5.362007735507756e-14,
        [-3.351254834664422e-14, 3.351254834664422e-14],
        rtol=2e-05,
        parameters={"gamma": 0.25},
    ),
    "large_residual": Case(
        "log_cosh",
        "float32",
        [[250.0, -95.0], [0.0, 0.0]],
        343.6137056388801,
        [1.0, -1.0],
        rtol=4e-06,
    ),
    "tweedie_at_power_one": Case(
        "tweedie",
        "float64",
        [[0.5, 1.5], [0.0, 4.0]],
        0.13041034103819296,
        [1.6487212707001282, 0.4816890703380648],
        rtol=1e-13,
        parameters={"power": 1.0},
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_hard_case(case):
    kernel = getattr(symloss_kernels, case.kernel)
    arrays = [np.array(x) for x in case.arrays]
    arrays = [x.astype(case.dtype) if x.dtype.kind == "f" else x for x in arrays]
    value, gradient = kernel.value_and_grad(*arrays, reduction="sum", **case.parameters or {})
    gradient = gradient[0] if isinstance(gradient, tuple) else gradient
    assert gradient.dtype == case.dtype
    np.testing.assert_allclose(value, case.value, rtol=case.rtol, atol=case.atol)
    np.testing.assert_allclose(gradient, case.gradient, rtol=case.rtol, atol=case.atol)
