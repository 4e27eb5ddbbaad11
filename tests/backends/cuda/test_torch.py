"""The PyTorch adapter and its drop-ins on CUDA tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import symloss.integrations.torch as drop_ins
import symloss_kernels as kernels
from symloss.errors import InputError
from symloss.runtime import cuda

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU"),
]


def arrays_for(name):
    torch.manual_seed(0)
    x, y = torch.randn(2, 6, 5, 4, device="cuda")
    labels, weight = torch.randint(5, (6, 4), device="cuda"), torch.rand(5, device="cuda")
    labels[0, 0] = -100
    return {
        "cross_entropy": ((x, labels, weight), {"label_smoothing": 0.1}),
        "nll_loss": ((x, labels, weight), {}),
        "binary_cross_entropy": ((x.sigmoid(), y.sigmoid()), {}),
        "binary_cross_entropy_with_logits": ((x, y.sigmoid()), {"pos_weight": weight[:4]}),
        "hinge_embedding_loss": ((x, y.sign()), {}),
        "cosine_embedding_loss": ((x[0], y[0], y[1, :, 0].sign()), {}),
        "kl_div": ((x.log_softmax(1), y.softmax(1)), {}),
        "soft_margin_loss": ((x, y.sign()), {}),
        "margin_ranking_loss": ((x[0], y[0], y[1].sign()), {}),
        "multi_margin_loss": ((x[..., 0], labels[:, 1]), {}),
        "multilabel_margin_loss": ((x[:, 0], labels.clamp(-1, 3)), {}),
        "multilabel_soft_margin_loss": ((x[0], (y[0] > 0).float()), {}),
        "triplet_margin_loss": ((x[0], y[0], y[1]), {}),
        "gaussian_nll_loss": ((x, y, y.exp()), {}),
        "poisson_nll_loss": ((x, y.abs().round()), {}),
    }.get(name, ((x.transpose(0, 2), y.transpose(0, 2)), {}))


def loss_and_gradient(function, first, *rest, scale=1, **options):
    first = first.detach().requires_grad_()
    loss = function(first, *rest, **options)
    return loss, *torch.autograd.grad((loss * scale).sum(), first)


@pytest.mark.parametrize("reduction", ["sum", "none"])
@pytest.mark.parametrize(
    "name",
    [
        *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "hinge_embedding_loss", "kl_div"),
        *("binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "nll_loss"),
        *("cosine_embedding_loss", "soft_margin_loss", "margin_ranking_loss", "multi_margin_loss"),
        *("multilabel_margin_loss", "multilabel_soft_margin_loss", "triplet_margin_loss"),
        *("gaussian_nll_loss", "poisson_nll_loss"),
    ],
)
def test_drop_ins_agree_with_pytorch(name, reduction):
    arrays, options = arrays_for(name)
    ours, theirs = (
        loss_and_gradient(getattr(library, name), *arrays, scale=3, reduction=reduction, **options)
        for library in (drop_ins, F)
    )
    assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_step_neither_waits_nor_takes_more_memory_than_its_gradient(dtype):
    logits = torch.randn(4096, 4096, device="cuda", dtype=dtype)
    labels = torch.randint(4096, (4096,), device="cuda")
    # Without the scale, most of this gradient would be 0 in float16.
    expected = loss_and_gradient(F.cross_entropy, logits.float(), labels, scale=4096)
    loss_and_gradient(drop_ins.cross_entropy, logits, labels, scale=4096)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda._sleep(100_000_000)
    found = loss_and_gradient(drop_ins.cross_entropy, logits, labels, scale=4096)
    assert not torch.cuda.current_stream().query()
    assert torch.cuda.max_memory_allocated() - before < logits.nbytes + 2**18
    assert_close(
        found, [x.to(dtype) for x in expected], atol=1e-7, rtol=16 * torch.finfo(dtype).eps
    )


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_mean_with_negative_class_weights(smoothing):
    (x, labels, weight), _ = arrays_for("cross_entropy")
    ours, theirs = (
        loss_and_gradient(library.cross_entropy, x, labels, 0.2 - weight, label_smoothing=smoothing)
        for library in (drop_ins, F)
    )
    assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_retained_graph_and_weights_beyond_the_range_of_float16(dtype):
    z = torch.full((6,), 3.0, device="cuda", dtype=dtype, requires_grad=True)
    arrays, options = (z, torch.ones_like(z)), {"pos_weight": torch.tensor(1e5, device="cuda")}
    with torch.autocast("cuda"):
        ours, theirs = (
            library.binary_cross_entropy_with_logits(*arrays, **options)
            for library in (drop_ins, F)
        )
    assert_close(ours, theirs)
    for scale in (2, 1):
        assert_close(
            *(torch.autograd.grad(x * scale, z, retain_graph=True) for x in (ours, theirs))
        )


def test_second_derivatives():
    x, y = torch.randn(2, 4, 3, device="cuda", dtype=torch.float64)
    function = drop_ins.as_function(kernels.gaussian)
    arrays = x.requires_grad_(), torch.tensor(0.5, device="cuda").double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda *wrt: function(*wrt, y), arrays)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_compiled_and_batched(dtype):
    x, y = torch.rand(2, 4, 3, device="cuda", dtype=dtype)
    focal = drop_ins.as_function(kernels.focal)

    def loss(x, y):
        return focal(2 * x, y.round(), gamma=1.5)

    expected = loss_and_gradient(loss, x, y)
    # Inductor's survey of the CPU's vector instructions would take a minute.
    compiled = torch.compile(loss, fullgraph=True, options={"cpp.vec_isa_ok": True})
    assert_close(loss_and_gradient(compiled, x, y), expected)
    assert_close(torch.vmap(torch.func.grad(loss))(x, y) / 4, expected[1])


def test_a_bad_label_gives_nan_and_then_an_error():
    logits, labels = torch.zeros(2, 3, device="cuda"), torch.tensor([0, 3], device="cuda")
    assert all(x.isnan().all() for x in loss_and_gradient(drop_ins.cross_entropy, logits, labels))
    with pytest.raises(InputError, match=r"label\[1\] is 3"):
        cuda.synchronize()


@pytest.mark.parametrize("autocast", [False, True])
def test_lazy_logits(autocast):
    torch.manual_seed(0)
    hidden, weight = (torch.randn(n, 32, device="cuda").requires_grad_() for n in (3000, 5000))
    labels = torch.randint(5000, (3000,), device="cuda")
    with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
        ours = drop_ins.linear_cross_entropy(hidden, weight, labels)
        theirs = F.cross_entropy(F.linear(hidden, weight), labels)
    results = ((x, *torch.autograd.grad(x, (hidden, weight))) for x in (ours, theirs))
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() < (2e-2 if autocast else 1e-5) * expected.norm()
