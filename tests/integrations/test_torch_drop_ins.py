"""The drop-ins against PyTorch's own losses."""

import inspect
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

import symloss as sl
import symloss.integrations.torch as st

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")

GENERATOR = torch.Generator().manual_seed(0)
SHAPES = [(), (5,), (0, 3), (2, 3, 4)]
ALWAYS_COMPOSED = "gaussian_nll_loss", "multilabel_soft_margin_loss"
CLASS_SHAPES = [(3,), (6, 3), (0, 3), (2, 3, 4), (2, 3, 4, 2)]


def normal(*shape):
    return torch.randn(shape, generator=GENERATOR, dtype=torch.float64)


def uniform(*shape):
    return torch.rand(shape, generator=GENERATOR, dtype=torch.float64)


def labels(shape):
    return torch.randint(3, (*shape[:1], *shape[2:]) if len(shape) > 1 else (), generator=GENERATOR)


def outcome(function, arrays, options, differentiated, dtype):
    def cast(x):
        return x.to(dtype, copy=True) if torch.is_tensor(x) and x.is_floating_point() else x

    arrays = [cast(x) for x in arrays]
    leaves = [x.requires_grad_() for x in arrays[:differentiated]]
    loss = function(*arrays, **{name: cast(x) for name, x in options.items()})
    upstream = torch.linspace(-1, 2, loss.numel()).reshape(loss.shape) if loss.ndim else None
    return loss, *torch.autograd.grad(loss, leaves, upstream)


def compare(name, *arrays, differentiated=(1, 2), reductions=(), **options):
    """With the first so many arrays differentiated, for each count in `differentiated`."""
    cases = ("mean", "sum", "none", *reductions), differentiated, (torch.float32, torch.float64)
    for reduction, count, dtype in itertools.product(*cases):
        arguments = arrays, options | {"reduction": reduction}, count, dtype
        ours, theirs = (outcome(getattr(module, name), *arguments) for module in (st, F))
        torch.testing.assert_close(ours, theirs, equal_nan=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mse_loss", {}),
        ("l1_loss", {}),
        ("smooth_l1_loss", {"beta": 0.7}),
        ("smooth_l1_loss", {"beta": 0}),
        ("huber_loss", {"delta": 0.7}),
    ],
)
def test_residual_losses(name, options, shape):
    compare(name, normal(*shape), normal(*shape), **options)
    if name != "smooth_l1_loss":
        compare(name, normal(*shape), normal(*shape), weight=uniform(*shape) - 0.1, **options)


def test_residual_losses_broadcast_with_a_warning():
    with pytest.warns(UserWarning, match="different"), pytest.warns(UserWarning, match="rarely"):
        compare("mse_loss", normal(4, 1), normal(4), weight=uniform(4, 1))
        compare("l1_loss", normal(4, 1), normal(4))


@pytest.mark.parametrize("shape", SHAPES)
def test_hinge_embedding(shape):
    for signs in (normal(*shape).sign(), normal(*shape[-1:]).sign().long()):
        compare("hinge_embedding_loss", normal(*shape), signs, margin=0.4, differentiated=[1])


@pytest.mark.parametrize(
    "shapes",
    [[(6, 5), (6, 5), (6,)], [(5,), (5,), ()], [(6, 5), (1, 5), (1,)], [(0, 5)] * 2 + [(0,)]],
)
def test_cosine_embedding(shapes):
    a, b, signs = (normal(*shape) for shape in shapes)
    compare("cosine_embedding_loss", a, b, signs.sign(), margin=-0.2)


@pytest.mark.parametrize("shape", SHAPES)
def test_binary_cross_entropies(shape):
    weights = [None, normal(*shape), uniform(*shape[-1:]), uniform()]
    for weight in weights:
        compare("binary_cross_entropy", uniform(*shape), uniform(*shape), weight=weight)
    for weight, pos_weight in itertools.product(weights[:2], [None, 3 * normal(*shape[-1:])]):
        arrays = normal(*shape), uniform(*shape)
        compare("binary_cross_entropy_with_logits", *arrays, weight=weight, pos_weight=pos_weight)


@pytest.mark.parametrize(
    "name", ["mse_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div"]
)
def test_transposed_input(name):
    compare(name, uniform(3, 5).T, uniform(5, 3))


def test_bce_keeps_its_clamps():
    ends = [0, 1e-60, 1e-42, 1e-20, 1e-11, 0.5, 1 - 1e-14, 1]
    pairs = torch.tensor(list(itertools.product(ends, [0, 0.3, 1])), dtype=torch.float64)
    compare("binary_cross_entropy", *pairs.T, differentiated=[1])
    assert st.binary_cross_entropy(torch.zeros(1), torch.ones(1)) == 100


@pytest.mark.parametrize("shape", CLASS_SHAPES)
@pytest.mark.parametrize("weight", [None, uniform(3) + 0.5, torch.tensor([-3.0, 0.7, -1.1])])
def test_class_losses(shape, weight):
    target = labels(shape)
    padded = torch.where(target == 0, -100, target)
    for indices, ignore_index in [(target, -100), (target, 1), (padded, -100)]:
        if indices.numel() == 1 and indices == ignore_index:
            continue
        options = {"weight": weight, "ignore_index": ignore_index, "differentiated": [1]}
        compare("nll_loss", normal(*shape), indices, **options)
        for smoothing in (0.0, 0.2):
            compare("cross_entropy", normal(*shape), indices, label_smoothing=smoothing, **options)
    for smoothing in (0.0, 0.2):
        arrays = normal(*shape), uniform(*shape)
        compare("cross_entropy", *arrays, weight=weight, label_smoothing=smoothing)


def test_class_losses_at_the_edges():
    compare("cross_entropy", normal(4, 3), torch.full((4,), -100), differentiated=[1])
    row, index = normal(3), torch.tensor([2])
    torch.testing.assert_close(st.cross_entropy(row, index), F.cross_entropy(row, index))
    masked = normal(4, 3).index_fill(1, torch.tensor([0]), -math.inf)
    compare("cross_entropy", masked, torch.tensor([1, 2, 1, 2]), differentiated=[1])


@pytest.mark.parametrize("shape", SHAPES)
def test_kl_div(shape):
    arrays = normal(*shape), 2 * uniform(*shape)
    compare("kl_div", *arrays, reductions=["batchmean"])
    compare("kl_div", arrays[0], arrays[1].log(), log_target=True, reductions=["batchmean"])
    compare("kl_div", arrays[0], arrays[1].round(), differentiated=[1])
    compare("kl_div", arrays[0], uniform(*shape[-1:]), reductions=["batchmean"])


@pytest.mark.parametrize("differentiated", [1, 2])
def test_a_masked_class_with_no_probability_adds_nothing(differentiated):
    log_q, p = torch.tensor([0.5, 0.25, 0.25, 0]).log(), torch.tensor([0.5, 0.5, 0, 0])
    for function, expected in [(st.kl_div, 0.5), (st.cross_entropy, 1.5)]:
        options = {"reduction": "sum"}
        loss, gradient, *_ = outcome(function, (log_q, p), options, differentiated, torch.float32)
        assert loss.item() == pytest.approx(expected * math.log(2))
        assert gradient.isfinite().all()


@pytest.mark.parametrize("shape", SHAPES)
def test_losses_of_signs(shape):
    signs = normal(*shape).sign()
    for target in (signs, normal(*shape[-1:]).sign().long()):
        compare("soft_margin_loss", normal(*shape), target, differentiated=[1])
    compare("margin_ranking_loss", normal(*shape), normal(*shape), signs, margin=0.3)
    compare("margin_ranking_loss", *(normal(*shape) for _ in range(3)), differentiated=[3])


@pytest.mark.parametrize("shapes", [[(6, 3), (6,)], [(3,), ()], [(3,), (1,)], [(1, 3), ()]])
def test_multi_margin(shapes):
    # Whole numbers put some scores exactly on the margin.
    arrays = normal(*shapes[0]).round(), torch.randint(3, shapes[1], generator=GENERATOR)
    compare("multi_margin_loss", *arrays, differentiated=[1])
    compare("multi_margin_loss", *arrays, p=2, margin=0.4, weight=normal(3), differentiated=[1])


def test_multilabel_margin_reads_each_list_up_to_its_first_minus_1():
    lists = torch.tensor([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 1, 2, -1], [0, 1, 2, 3]])
    compare("multilabel_margin_loss", normal(4, 4).round(), lists, differentiated=[1])
    compare("multilabel_margin_loss", normal(4), lists[0], differentiated=[1])
    with pytest.raises(RuntimeError, match="index 4 is out of bounds"):
        st.multilabel_margin_loss(normal(4, 4), lists + 1)


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_multilabel_soft_margin(shape):
    compare("multilabel_soft_margin_loss", normal(*shape), uniform(*shape))
    arrays, weight = (normal(*shape), uniform(*shape).round().long()), normal(shape[-1])
    compare("multilabel_soft_margin_loss", *arrays, weight=weight, differentiated=[1])


@pytest.mark.parametrize("shape", SHAPES)
def test_triplet_margin(shape):
    anchor, negative = normal(*shape), normal(*shape)
    for options in [{}, {"eps": 0.1, "margin": 2.0}, {"p": 1}, {"p": math.inf, "swap": True}]:
        arrays = anchor, normal(*shape), negative
        compare("triplet_margin_loss", *arrays, differentiated=[3], **options)
    compare("triplet_margin_loss", anchor, anchor, negative, margin=9.0, differentiated=[3])


def test_a_small_variance_is_raised_and_keeps_its_gradient():
    variances = torch.tensor([0, 0.01, 0.25, 2], dtype=torch.float64)
    compare("gaussian_nll_loss", normal(4), normal(4), variances, eps=0.25, differentiated=[1, 3])
    compare("gaussian_nll_loss", normal(4), normal(4), var=0.3, full=True)


@pytest.mark.slow
def test_poisson_at_a_mean_and_a_count_of_0():
    arrays = torch.tensor([0, 0, 2, 3.0]), torch.tensor([0, 1, 0, 5])
    for options in [{}, {"full": True}, {"full": True, "log_input": False}]:
        compare("poisson_nll_loss", *arrays, differentiated=[1], **options)


def test_soft_margins_keep_their_tails():
    z = torch.tensor([-200.0, 50.0], requires_grad=True)
    loss = st.soft_margin_loss(z, torch.ones(2), reduction="none")
    expected = torch.tensor([[200, math.exp(-50)], [-1, -math.exp(-50)]])
    found = torch.stack([loss, *torch.autograd.grad(loss.sum(), z)])
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=0)


MODULES = [
    ("MSELoss", {}, normal(6, 3)),
    ("L1Loss", {}, normal(6, 3)),
    ("SmoothL1Loss", {"beta": 0.3}, normal(6, 3)),
    ("HuberLoss", {"delta": 0.3}, normal(6, 3)),
    ("HingeEmbeddingLoss", {"margin": 0.3}, normal(6, 3).sign()),
    ("CosineEmbeddingLoss", {"margin": 0.3}, normal(6, 3), normal(6).sign()),
    ("BCELoss", {"weight": uniform(3)}, uniform(6, 3)),
    ("BCEWithLogitsLoss", {"weight": uniform(6, 1), "pos_weight": uniform(3)}, uniform(6, 3)),
    ("CrossEntropyLoss", {"weight": uniform(3), "label_smoothing": 0.1}, labels((6, 3))),
    ("NLLLoss", {"weight": uniform(3), "ignore_index": 1}, labels((6, 3))),
    ("KLDivLoss", {"log_target": True}, normal(6, 3)),
    ("SoftMarginLoss", {}, normal(6, 3).sign()),
    ("MarginRankingLoss", {"margin": 0.3}, normal(6, 3), normal(6, 3).sign()),
    ("MultiMarginLoss", {"p": 2, "margin": 0.3, "weight": uniform(3)}, labels((6, 3))),
    ("MultiLabelMarginLoss", {}, torch.randint(-1, 3, (6, 3), generator=GENERATOR)),
    ("MultiLabelSoftMarginLoss", {"weight": uniform(3)}, uniform(6, 3)),
    ("TripletMarginLoss", {"margin": 2.0, "eps": 0.1}, normal(6, 3), normal(6, 3)),
    ("TripletMarginLoss", {"p": 3, "swap": True}, normal(6, 3), normal(6, 3)),
    ("GaussianNLLLoss", {"full": True, "eps": 0.3}, normal(6, 3), uniform(6)),
    ("PoissonNLLLoss", {"log_input": False, "full": True, "eps": 0.1}, 4 * uniform(6, 3)),
]
each_module = pytest.mark.parametrize("case", MODULES, ids=lambda case: case[0])


@each_module
def test_modules(case):
    name, options, *others = case
    ours, theirs = (getattr(module, name)(reduction="sum", **options) for module in (st, torch.nn))
    input = uniform(6, 3)
    torch.testing.assert_close(ours(input, *others), theirs(input, *others))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@each_module
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_compute_in_float32(case, dtype):
    name, options, *others = case
    ours, theirs = (getattr(module, name)(**options).to(dtype) for module in (st, torch.nn))
    arrays = [x.to(dtype) if x.is_floating_point() else x for x in (uniform(6, 3), *others)]
    wide = [x.float() if x.is_floating_point() else x for x in arrays]
    loss, expected = ours(arrays[0].requires_grad_(), *arrays[1:]), theirs.float()(*wide)
    torch.testing.assert_close(loss, expected.to(dtype))
    assert torch.autograd.grad(loss, arrays[0])[0].dtype == dtype
    with torch.autocast("cpu", dtype):
        torch.testing.assert_close(ours(*arrays), expected)


@pytest.mark.parametrize("name", ["weight", "pos_weight"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_weights_are_not_rounded_to_the_inputs_dtype(name, dtype):
    z, y = (normal(6) + 9).to(dtype).requires_grad_(), torch.ones(6, dtype=dtype)
    cases = [("binary_cross_entropy_with_logits", z)]
    cases += [("binary_cross_entropy", z / 16)] * (name == "weight")
    for function, input in cases:
        weight = {name: torch.tensor([1e5])}
        expected = getattr(F, function)(input.float(), y.float(), **weight)
        with torch.autocast("cpu", dtype):
            loss = getattr(st, function)(input, y, **weight)
        torch.testing.assert_close(loss, expected, rtol=1e-3, atol=0)
        torch.testing.assert_close(getattr(st, function)(input, y, **weight), loss.to(dtype))


@pytest.mark.filterwarnings("ignore:.*broadcast")
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("name", "weight"),
    [
        *((name, None) for name in ("smooth_l1_loss", "hinge_embedding_loss", "kl_div")),
        *itertools.product(
            ("mse_loss", "l1_loss", "huber_loss", "cross_entropy"), (None, "weight")
        ),
        *itertools.product(["binary_cross_entropy_with_logits"], (None, "weight", "pos_weight")),
        ("binary_cross_entropy", "weight"),
        ("soft_margin_loss", None),
        ("poisson_nll_loss", None),
        ("margin_ranking_loss", "target"),
        ("gaussian_nll_loss", "var"),
        ("triplet_margin_loss", "negative"),
        ("multilabel_soft_margin_loss", "weight"),
        ("cosine_embedding_loss", "target"),
    ],
)
def test_mixed_dtypes_give_pytorchs(name, weight, autocast):
    dtypes = torch.float16, torch.bfloat16, torch.float32, torch.float64
    compared = 0
    # PyTorch composes these two of other operators, which autocast treats by device.
    is_composed = weight and name in ("mse_loss", "l1_loss")
    all_shapes = list(itertools.product([(3,), ()], repeat=3 if weight else 2))
    for types, shapes in itertools.product(
        itertools.product(dtypes, repeat=3 if weight else 2),
        [x for x in all_shapes if not is_composed or len(set(x)) == 1],
    ):
        arrays = [torch.ones(shape, dtype=x) for shape, x in zip(shapes, types, strict=True)]
        options = {weight: arrays.pop()} if weight else {}
        with torch.autocast("cpu", enabled=autocast):
            try:
                expected = getattr(F, name)(*arrays, **options).dtype
            except RuntimeError, ValueError, IndexError:
                continue
            if autocast and (is_composed or name in ALWAYS_COMPOSED):
                expected = torch.promote_types(expected, torch.float32)
            assert getattr(st, name)(*arrays, **options).dtype == expected, (types, shapes)
        compared += 1
    assert compared >= 16


def test_the_arguments_are_pytorchs():
    for name in set(st.__all__) & set(dir(F)):
        ours, theirs = (inspect.signature(getattr(x, name)).parameters.values() for x in (st, F))
        assert [x.replace(annotation=None) for x in ours] == [
            x.replace(annotation=None) for x in theirs
        ]
    z, y = normal(4, 3), uniform(4, 3)
    with pytest.warns(UserWarning, match="size_average"):
        for legacy in [(False,), (True, False)]:
            torch.testing.assert_close(st.mse_loss(z, y, *legacy), F.mse_loss(z, y, *legacy))


def test_l1_takes_complex_numbers():
    compare("l1_loss", *(torch.complex(normal(5), normal(5)) for _ in range(2)))


def test_a_fraction_among_hinge_labels_warns():
    with pytest.warns(UserWarning, match=r"label\[1\] is 0.5. As in PyTorch"):
        compare("hinge_embedding_loss", normal(3), torch.tensor([1, 0.5, -1]), differentiated=[1])


def test_a_target_of_0_from_a_masked_softmax_has_the_right_gradient():
    log_q, teacher = normal(4).log_softmax(0), normal(4).requires_grad_()
    masked = teacher + torch.tensor([0, 0, 0, -math.inf])
    ours = st.kl_div(log_q, masked.softmax(0), reduction="sum")
    theirs = F.kl_div(log_q[:3], teacher[:3].softmax(0), reduction="sum")
    torch.testing.assert_close(*(torch.autograd.grad(loss, teacher) for loss in (ours, theirs)))


def test_modules_compile_and_batch():
    modules = [(getattr(st, name)(**options), others) for name, options, *others in MODULES]

    def total(input):
        return sum(module(input, *others) for module, others in modules)

    inputs = uniform(2, 6, 3)
    expected = [outcome(total, [x], {}, 1, torch.float64) for x in inputs]
    compiled = torch.compile(total, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(outcome(compiled, [inputs[0]], {}, 1, torch.float64), expected[0])
    gradients = torch.vmap(torch.func.grad(total))(inputs)
    torch.testing.assert_close(gradients, torch.stack([x[1] for x in expected]))


def test_a_target_is_differentiated_through_vmap():
    input, target = normal(2, 4), uniform(2, 4).requires_grad_()
    for name in ("mse_loss", "binary_cross_entropy_with_logits", "cross_entropy", "kl_div"):
        losses = (torch.vmap(getattr(module, name))(input, target).sum() for module in (st, F))
        torch.testing.assert_close(*(torch.autograd.grad(loss, target) for loss in losses))


def test_mistakes_are_named():
    z, y = normal(4, 3), uniform(4, 3)
    for message, mistake in {
        r"\(4,\).*\(4, 3\)": lambda: st.binary_cross_entropy_with_logits(z, y[:, 0]),
        "`pos_weight` has shape": lambda: st.BCEWithLogitsLoss(pos_weight=uniform(4))(z, y),
        "takes probabilities": lambda: st.binary_cross_entropy(z + 9, y),
        r"label\[1\] is 3": lambda: st.cross_entropy(z, torch.tensor([0, 3, 1, 1])),
        r"must have shape \(4,\)": lambda: st.cross_entropy(z, torch.tensor(1)),
        "ignore_index": lambda: st.cross_entropy(z, y, ignore_index=0),
        "reduction": lambda: st.mse_loss(z, y, weight=y, reduction="average"),
        r"-1 or \+1, but label": lambda: st.soft_margin_loss(z, y.round()),
        "probabilities, from 0 to 1, but": lambda: st.multilabel_soft_margin_loss(z, z.sign()),
        "`var` takes numbers that are 0 or more": lambda: st.gaussian_nll_loss(z, z, -y),
        "`var` has shape": lambda: st.gaussian_nll_loss(z, z, y[0]),
        "`target` takes numbers that are 0 or more": lambda: st.poisson_nll_loss(z, -y),
        "`p` takes 1 or 2": lambda: st.multi_margin_loss(z, labels(z.shape), p=3),
        "`margin` takes numbers above 0": lambda: st.triplet_margin_loss(z, z, z, margin=0),
        "one number of axes": lambda: st.margin_ranking_loss(z, z, z[0]),
        r"-1 or \+1": lambda: st.hinge_embedding_loss(z, y.round()),
    }.items():
        with pytest.raises(sl.InputError, match=message):
            mistake()


def test_a_network_follows_pytorchs_loss_curve():
    images, digits = map(torch.tensor, load_digits(return_X_y=True))

    def curve(criterion):
        torch.manual_seed(0)
        layers = torch.nn.Linear(64, 32), torch.nn.Tanh(), torch.nn.Linear(32, 10)
        network = torch.nn.Sequential(*layers)
        optimiser = torch.optim.SGD(network.parameters(), lr=0.3, momentum=0.9)
        for _ in range(40):
            optimiser.zero_grad()
            loss = criterion(network(images.float() / 16), digits)
            loss.backward()
            optimiser.step()
            yield loss.item()

    ours = list(curve(st.CrossEntropyLoss()))
    assert ours == pytest.approx(list(curve(torch.nn.CrossEntropyLoss())), rel=1e-4)
    assert ours[-1] < 0.2
