"""`LazyLogits` against the logits that they stand for."""

import functools
import math

import pytest
import sympy as sp
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import symloss as sl
import symloss.integrations.torch as st
import symloss_kernels as kernels
from symloss.integrations.torch import LazyLogits, as_function

cross_entropy = as_function(kernels.cross_entropy)
each_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
# Seven rows make three blocks, of which the last is short.
lazy = functools.partial(LazyLogits, block_rows=3)
LABELS = torch.tensor([0, 4, 1, 1, 1, 1, 3])
CLASS_WEIGHT = torch.tensor([1, 2, 0.5, 3, 1], dtype=torch.float64)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def layer(dtype=torch.float64):
    return leaves((7, 4), (5, 4), (5,), dtype=dtype)


def outcome(loss, inputs):
    upstream = torch.linspace(-1, 2, loss.numel()).view(loss.shape).to(loss.dtype)
    return loss, *torch.autograd.grad(loss, inputs, upstream)


def compare(loss_of, inputs, **tolerances):
    """`loss_of` takes the function that makes logits."""
    found, expected = (outcome(loss_of(make), inputs) for make in (lazy, F.linear))
    assert_close(found, expected, equal_nan=True, **tolerances)


@each_reduction
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_weight": CLASS_WEIGHT, "ignore_index": 1, "label_smoothing": 0.1},
        {"sample_weight": torch.arange(7.0)},
        {"sample_weight": 0},
    ],
)
def test_the_loss_and_its_gradients(options, reduction):
    x = layer()
    compare(lambda make: cross_entropy(make(*x), LABELS, reduction=reduction, **options), x)


@each_reduction
@pytest.mark.parametrize("shape", [(2, 4), (0,), (), (2, 0)])
def test_samples_along_any_axes(shape, reduction):
    x, labels = leaves((*shape, 4), (5, 4)), torch.randint(5, shape)
    compare(lambda make: cross_entropy(make(*x), labels.numpy(), reduction=reduction, dim=-1), x)


@pytest.mark.slow
def test_weights_beyond_float32_and_below_0():
    x, weight = layer(torch.float32), torch.full((7,), 1e-60, dtype=torch.float64)
    compare(lambda make: cross_entropy(make(*x), LABELS, sample_weight=weight), x)
    found = st.cross_entropy(lazy(*x), LABELS, -CLASS_WEIGHT.float())
    expected = F.cross_entropy(F.linear(*x), LABELS, -CLASS_WEIGHT.float())
    assert_close(outcome(found, x), outcome(expected, x))


@each_reduction
def test_several_arrays_may_be_lazy(reduction):
    function = functools.partial(as_function(kernels.cosine_embedding), reduction=reduction)
    a, b, (whole,) = layer(), leaves((7, 2), (5, 2)), leaves((7, 5))
    signs = torch.randn(7).sign()
    compare(lambda make: function(make(*a), make(*b), signs), [*a, *b])
    compare(lambda make: function(whole, make(*b), 1), [whole, *b])


@pytest.mark.slow
def test_a_mean_whose_denominator_reads_lazy_logits():
    @sl.loss(mean_weight=lambda teacher: sl.sum(sp.exp(teacher)))
    def weighted(student: sl.Vector[sl.Real], teacher: sl.Vector[sl.Real]):
        return sl.sum(student * teacher)

    def loss_of(make):
        with torch.no_grad():
            teacher = make(*frozen)
        return as_function(weighted)(make(*x), teacher)

    x, frozen = layer(), layer()
    compare(loss_of, x)
    with pytest.raises(sl.InputError, match="`teacher` requires grad"):
        as_function(weighted)(lazy(*x), lazy(*frozen))


def test_one_tensor_may_be_both_factors_and_others_frozen():
    (a,), x = leaves((7, 4)), layer()
    compare(lambda make: cross_entropy(make(a / 0.5, a), torch.arange(7)), [a])
    compare(lambda make: cross_entropy(make(x[0].detach(), x[1].detach(), x[2]), LABELS), x[2:])


@each_reduction
def test_second_derivatives_and_transforms(reduction):
    def loss(a, make=lazy):
        return cross_entropy(make(a, 2 * a), LABELS, reduction=reduction)

    (a,) = leaves((7, 2))
    assert torch.autograd.gradcheck(loss, [a], check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(loss, [a])
    assert_close(*(torch.func.hessian(loss)(a, make) for make in (lazy, F.linear)))


def test_a_retained_graph_and_an_edited_input():
    x = layer()
    loss, expected = cross_entropy(lazy(*x), LABELS), F.cross_entropy(F.linear(*x), LABELS)
    for scale in (3, 1):
        results = [torch.autograd.grad(y * scale, x, retain_graph=True) for y in (loss, expected)]
        assert_close(*results)
        results[0][1].zero_()
    x[1].detach().zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    x, eps = layer(torch.float32), torch.finfo(dtype).eps

    def loss_of(make):
        with torch.autocast("cpu", dtype):
            # In float16, this mean's gradient is 0 until it is scaled.
            return cross_entropy(make(*x), LABELS, reduction="sum", sample_weight=2**-30) * 2**30

    compare(loss_of, x, rtol=2 * eps, atol=4 * eps)
    narrow = [y.detach().to(dtype).requires_grad_() for y in x]
    compare(lambda make: cross_entropy(make(*narrow), LABELS), narrow, rtol=2 * eps, atol=eps)


@each_reduction
def test_compile(reduction):
    def loss(hidden, weight, bias, labels):
        options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=3)
        return st.linear_cross_entropy(
            hidden, weight, labels, linear_bias=bias, reduction=reduction, options=options
        )

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (7, 0):
        x = leaves((rows, 4), (5, 4), (5,))
        expected = F.cross_entropy(F.linear(*x), LABELS[:rows], reduction=reduction)
        found = compiled(*x, LABELS[:rows])
        assert_close(outcome(found, x), outcome(expected, x), equal_nan=True)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_logits_are_never_formed_whole(reduction):
    x, labels = leaves((8192, 2), (4096, 2), dtype=torch.float32), torch.randint(4096, (8192,))
    with torch.profiler.profile(profile_memory=True) as profile:
        cross_entropy(LazyLogits(*x), labels, reduction=reduction).sum().backward()
    held = peak = 0
    events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]
    for event in sorted(events, key=lambda x: x.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    assert 2**20 < peak < 4 * 8192 * 4096 / 10


def test_mistakes_are_named():
    hidden, weight, bias = layer()
    logits, bad = lazy(hidden, weight), torch.tensor([0, 0, 0, 0, 5, 0, 0])
    for message, mistake in {
        r"\(7, 4\) and \(4, 5\)": lambda: lazy(hidden, weight.T),
        r"`bias` takes the shape \(5,\)": lambda: lazy(hidden, weight, bias[:1]),
        "one dtype and device": lambda: lazy(hidden.float(), weight),
        "`weight` takes a tensor of floats": lambda: lazy(hidden, weight.long()),
        "`block_rows` takes": lambda: LazyLogits(hidden, weight, block_rows=math.inf),
        r"`label` has shape \(9,\)": lambda: cross_entropy(logits, [0] * 9),
        "`sample_weight` has shape": lambda: cross_entropy(logits, LABELS, sample_weight=[1] * 9),
        r"starts at row 3: .*label\[1\] is 5": lambda: cross_entropy(logits, bad),
        "along the last axis, but `dim` is 0": lambda: cross_entropy(logits, LABELS, dim=0),
        "`prediction` is no array of rows": lambda: st.mse_loss(logits, torch.ones(7, 5)),
        "flatten `hidden`": lambda: st.cross_entropy(lazy(hidden[None], weight), LABELS[None]),
    }.items():
        with pytest.raises(sl.SymlossError, match=message):
            mistake()
