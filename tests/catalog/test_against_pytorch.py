"""On ordinary inputs the kernels give PyTorch's values and gradients."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import symloss_kernels as k

rng = np.random.default_rng(0)
x, y = rng.normal(size=(2, 37))
a, b, c = rng.normal(size=(3, 37, 5))
p, soft = rng.uniform(0.01, 0.99, size=(2, 37))
rows = rng.dirichlet(np.ones(5), size=(2, 37))
sign, label, weights = rng.choice([-1, 1], 37), rng.integers(0, 5, 37), rng.uniform(0.5, 2, 5)
LABEL_OPTIONS = [{}, {"class_weight": weights}, {"ignore_index": 2}]
LABEL_OPTIONS += [{"class_weight": weights, "ignore_index": 2}]


def kl_div(log_q, target, reduction):
    if reduction == "none":
        return F.kl_div(log_q, target, reduction="none").sum(1)
    return F.kl_div(log_q, target, reduction="batchmean" if reduction == "mean" else reduction)


def of_probabilities(probabilities, target, reduction):
    terms = -torch.xlogy(target, probabilities).sum(1)
    return terms if reduction == "none" else getattr(terms, reduction)()


CASES = [
    (k.mse, F.mse_loss, (x, y), {}),
    (k.sse, F.mse_loss, (x, y), {}),
    (k.l1, F.l1_loss, (x, y), {}),
    *((k.smooth_l1, F.smooth_l1_loss, (x, y), {"beta": beta}) for beta in (0.0, 0.3, 1.0)),
    *((k.huber, F.huber_loss, (x, y), {"delta": delta}) for delta in (0.3, 1.0)),
    *((k.hinge_embedding, F.hinge_embedding_loss, (x, sign), {"margin": m}) for m in (0.3, 1.0)),
    (
        k.hinge,
        lambda s, t, **o: F.margin_ranking_loss(s, 0 * s, t, **o),
        (x, sign),
        {"margin": 0.5},
    ),
    (k.bce, F.binary_cross_entropy, (p, soft), {}),
    (k.bce_with_logits, F.binary_cross_entropy_with_logits, (x, soft), {}),
    (
        k.bce_with_logits,
        F.binary_cross_entropy_with_logits,
        (x, soft),
        {"pos_weight": np.float64(3)},
    ),
    (k.mse_of_sigmoid, lambda z, t, **o: F.mse_loss(z.sigmoid(), t, **o), (x, soft), {}),
    (k.cross_entropy_of_probs, of_probabilities, tuple(rows), {}),
    *(
        (k.soft_cross_entropy, F.cross_entropy, (a, rows[0]), {**options, "label_smoothing": e})
        for options in LABEL_OPTIONS[:2]
        for e in (0.0, 0.2)
    ),
    *(
        (k.cross_entropy, F.cross_entropy, (a, label), {**options, "label_smoothing": e})
        for options in LABEL_OPTIONS
        for e in (0.0, 0.2)
    ),
    *((k.nll, F.nll_loss, (a, label), options) for options in LABEL_OPTIONS),
    *(
        (k.cosine_embedding, F.cosine_embedding_loss, (a, b, sign), {"margin": m})
        for m in (0.0, -0.3)
    ),
    (k.kl_div, kl_div, (np.log(rows[0]), rows[1]), {}),
    (
        k.triplet_margin,
        lambda *t, **o: F.triplet_margin_loss(*t, eps=0, **o),
        (a, b, c),
        {"margin": 0.5},
    ),
]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("kernel", "peer", "arrays", "parameters"), CASES, ids=[case[0].__name__ for case in CASES]
)
def test_value_and_gradient(kernel, peer, arrays, parameters, reduction):
    count = len(kernel.signature.wrt)
    tensors = [torch.tensor(array, requires_grad=i < count) for i, array in enumerate(arrays)]
    options = {
        name.removeprefix("class_"): torch.tensor(value) if hasattr(value, "dtype") else value
        for name, value in parameters.items()
    }
    expected = peer(*tensors, reduction=reduction, **options)
    expected.sum().backward()

    value, gradients = kernel.value_and_grad(*arrays, reduction=reduction, **parameters)
    np.testing.assert_allclose(value, expected.detach(), rtol=1e-10, atol=1e-12)
    for gradient, tensor in zip(gradients if count > 1 else [gradients], tensors, strict=False):
        np.testing.assert_allclose(gradient, tensor.grad, rtol=1e-10, atol=1e-12)
