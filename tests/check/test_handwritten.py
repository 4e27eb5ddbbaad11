import numpy as np
import pytest
from scipy.special import expit, softmax

import symloss as sl
from symloss import catalog


def stable_gradient(z, y):
    return (1 - y) * expit(z) - y * expit(-z)


def stable_hessian(z, y):
    return expit(z) * expit(-z)


def slips(loss, **functions):
    return [(x.output, x.slip) for x in sl.check_derivatives(loss, **functions).findings]


def test_right_derivatives_pass():
    diagnosis = sl.check_derivatives(catalog.bce_with_logits, stable_gradient, stable_hessian)
    assert diagnosis
    assert str(diagnosis) == "All agree with the definition."
    assert sl.check_derivatives(catalog.mse, lambda x, y: 2 * (x - y), lambda x, y: 2)


@pytest.mark.parametrize(
    ("gradient", "slip", "words"),
    [
        (lambda z, y: y - expit(z), "sign", "flipped sign"),
        (lambda z, y: 2 * (expit(z) - y), "factor", "factor of 2"),
        (lambda z, y: (expit(z) - y) / len(z), "factor", "number of samples"),
        (lambda z, y: (1 - y) / (1 - expit(z)) - y / expit(z), "variable", "probability"),
        (lambda z, y: expit(z) - y, "tails", "loses its digits"),
        (lambda z, y: np.exp(z) / (1 + np.exp(z)) - y, "tails", "NaN"),
        (lambda z, y: np.tanh(z) - y, "wrong", "differs"),
        (lambda z, y: 0 * z, "wrong", "differs"),
    ],
)
def test_a_slip_is_named_with_an_example(gradient, slip, words):
    (finding,) = sl.check_derivatives(catalog.bce_with_logits, gradient, stable_hessian).findings
    assert (finding.output, finding.slip) == ("gradient", slip)
    assert words in finding.message
    assert "At logit=" in finding.message


def test_a_hessian_in_the_probability_is_named():
    def hessian(z, y):
        return y / expit(z) ** 2 + (1 - y) / expit(-z) ** 2

    assert slips(catalog.bce_with_logits, hessian=hessian) == [("hessian", "variable")]


def test_rows_several_predictions_and_parameters():
    def in_probabilities(z, label):
        return -np.eye(z.shape[1])[label] / softmax(z, axis=1)

    assert slips(catalog.cross_entropy, gradient=in_probabilities) == [("gradient", "variable")]

    def half_right(m, s, y):
        return np.sign(m - y) * np.exp(-s), abs(m - y) * np.exp(-s) - 1

    assert "for `log_scale` has a flipped sign" in str(
        sl.check_derivatives(catalog.laplace, half_right)
    )

    def clipped(x, y, delta):
        return np.clip(x - y, -delta, delta)

    assert not slips(catalog.huber, gradient=clipped, parameters={"delta": 3})
    assert slips(catalog.huber, gradient=lambda x, y: clipped(x, y, 1), parameters={"delta": 3})


def test_misuse_is_explained():
    with pytest.raises(sl.InputError, match="one result per sample"):
        sl.check_derivatives(catalog.mse, lambda x, y: np.mean(x - y))
    with pytest.raises(sl.InputError, match="no parameter `delta`"):
        sl.check_derivatives(catalog.mse, np.subtract, parameters={"delta": 1})
