"""Kernels as differentiable functions: autograd, the transforms, the compiler and the refusals."""

import copy
import functools
import itertools
import pickle
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import symloss as sl
import symloss_kernels as kernels
from symloss.integrations.torch import as_function, as_module, operator

bce = as_function(kernels.bce_with_logits)
cross_entropy = as_function(kernels.cross_entropy)
gaussian = as_function(kernels.gaussian)
reference = F.binary_cross_entropy_with_logits
REDUCTIONS = ["mean", "sum", "none"]
Y = torch.linspace(0, 1, 6, dtype=torch.float64)
LABELS = torch.tensor([0, 2, 1, 1])
CLASS_WEIGHT = torch.tensor([1.0, 2.0, 0.5], dtype=torch.float64)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def gradient(loss, x, **options):
    return torch.autograd.grad(loss, x, **options)[0]


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_first_and_second_derivatives(reduction):
    for function, leaves in [
        (functools.partial(bce, target=Y, pos_weight=2, sample_weight=Y + 1), [leaf(6)]),
        (functools.partial(cross_entropy, label=LABELS, class_weight=CLASS_WEIGHT), [leaf(4, 3)]),
        (functools.partial(gaussian, target=Y), [leaf(6), leaf(6)]),
        (functools.partial(gaussian, target=Y), [leaf(6), leaf()]),
    ]:
        function = functools.partial(function, reduction=reduction)
        assert torch.autograd.gradcheck(function, leaves, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(function, leaves)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("method", ["value", "value_and_grad", "hvp"])
def test_opcheck(method, reduction):
    logits = leaf(3, 4).detach().T.requires_grad_(method != "hvp")
    tensors = [logits, LABELS, CLASS_WEIGHT] + [leaf(4, 3)] * (method == "hvp")
    text = f"{operator.register(kernels.cross_entropy, (0,))} {reduction} class_weight"
    outcomes = torch.library.opcheck(operator.operator, (text, method, tensors))
    assert set(outcomes.values()) == {"SUCCESS"}


def test_a_users_loss():
    @sl.loss
    def quartic(prediction: sl.Real, target: sl.Real):
        return (prediction - target) ** 4

    z = leaf(6)
    module = pickle.loads(pickle.dumps(as_module(quartic, reduction="sum")))
    assert_close(gradient(module(z, Y), z), 4 * (z - Y) ** 3)


def test_a_module_keeps_its_keywords():
    module = as_module(kernels.cross_entropy, class_weight=[1, 2, 0.5], label_smoothing=0.1)
    module = copy.deepcopy(module).double()
    assert_close(module.state_dict(), {"class_weight": CLASS_WEIGHT})
    z = leaf(4, 3)
    expected = F.cross_entropy(z, LABELS, CLASS_WEIGHT, label_smoothing=0.1, reduction="none")
    assert_close(module(z, LABELS, reduction="none"), expected)
    module.label_smoothing = 0.0
    assert_close(module(z, LABELS), F.cross_entropy(z, LABELS, CLASS_WEIGHT))


def test_every_keyword_is_an_attribute():
    z, module = leaf(4, 3), as_module(kernels.softmax_focal)
    assert (module.gamma, module.reduction, module.dim) == (2, "mean", None)
    module.gamma = 0
    assert_close(module(z, LABELS), F.cross_entropy(z, LABELS))
    module.reduction, module.sample_weight, module.dim = "none", [1, 2, 3, 4], np.int64(0)
    expected = F.cross_entropy(z, LABELS, reduction="none") * torch.arange(1, 5)
    assert_close(module(z.T, LABELS), expected)


def test_an_attribute_is_a_buffer_whenever_it_holds_an_array():
    z, module = leaf(4, 3), as_module(kernels.cross_entropy)
    for weight in (CLASS_WEIGHT.float(), 2.0, CLASS_WEIGHT.numpy(), None, [1, 2, 0.5]):
        module.class_weight = weight
        expected = CLASS_WEIGHT if np.ndim(weight) else None
        assert_close(dict(module.double().state_dict()).get("class_weight"), expected)
        assert_close(module(z, LABELS), F.cross_entropy(z, LABELS, expected))


def test_a_stored_module_gains_the_attributes_that_it_lacks():
    module = as_module(kernels.cross_entropy, label_smoothing=0.1)
    vars(module).update(keywords=("label_smoothing",), reduction=None)
    del module.class_weight, module.ignore_index, module.sample_weight, module.dim
    module, z = pickle.loads(pickle.dumps(module)), leaf(4, 3)
    module.ignore_index = 1
    assert_close(module(z, LABELS), F.cross_entropy(z, LABELS, ignore_index=1, label_smoothing=0.1))


def test_parameters_may_have_names_that_are_taken():
    @sl.loss
    def scaled(z: sl.Vector[sl.Real], *, dim: sl.Real = 1.0, half: sl.Real = 1.0):
        return dim * half * sl.sum(z)

    z, module = leaf(4, 3), as_module(scaled, dim=2)
    assert_close(module(z, half=3), 6 * z.sum(1).mean())
    with pytest.raises(sl.InputError, match="pass it with each call"):
        module.half = 3
    with pytest.raises(sl.InputError, match="rename"):
        module(leaf(2, 4, 3))


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_dim_is_the_axis_of_the_rows(dim):
    p, y = leaf(2, 3, 4, 5).sigmoid(), leaf(2, 3, 4, 5).detach().sigmoid()
    expected = 1 - (2 * (p * y).sum(dim) + 1) / (p.sum(dim) + y.sum(dim) + 1)
    preset = pickle.loads(pickle.dumps(as_function(kernels.dice, dim=dim)))
    for function in (
        functools.partial(as_function(kernels.dice), dim=dim),
        as_module(kernels.dice, dim=dim),
        preset,
        as_module(preset),
    ):
        loss = function(p, y.numpy(), reduction="none")
        assert_close(loss, expected)
        assert_close(*(gradient(x.sum(), p, retain_graph=True) for x in (loss, expected)))


def test_a_labels_shape_settles_the_axis():
    z, labels = leaf(2, 3, 4), LABELS.expand(2, 4)
    compiled = torch.compile(as_module(kernels.cross_entropy), fullgraph=True, backend="aot_eager")
    for loss in (cross_entropy(z, labels), cross_entropy(z.mT, labels), compiled(z, labels)):
        assert_close(loss, F.cross_entropy(z, labels))


def test_an_axis_that_is_in_doubt_raises():
    p, dice = torch.rand(2, 4, 4), as_function(kernels.dice)
    for message, mistake in {
        r"axes \[0, 1, 2\]: pass dim=1": lambda: dice(p, p),
        r"axes \[1, 2\]: pass dim=1": lambda: cross_entropy(p, LABELS.expand(2, 4)),
        "less the axis of the rows": lambda: cross_entropy(p, LABELS),
        "`dim` takes an axis": lambda: dice(p, p, dim=3),
        "no keyword `dim`": lambda: bce(p, p, dim=1),
        "has no rows": lambda: as_function(kernels.mse, dim=1),
    }.items():
        with pytest.raises(sl.SymlossError, match=message):
            mistake()


def test_the_loss_has_the_promoted_dtype():
    dtypes = torch.float16, torch.bfloat16, torch.float32, torch.float64
    for first, second, shape in itertools.product(dtypes, dtypes, [(6,), ()]):
        a, b = Y.to(first), torch.full(shape, 0.5, dtype=second)
        assert bce(a, b).dtype == bce(b, a).dtype == (a + b).dtype
    assert cross_entropy(leaf(4, 3).half(), LABELS.double()).dtype == torch.float16
    large = torch.tensor([2**24 + 1])
    assert as_function(kernels.mse)(large, large.double()) == 0


def test_other_arrays_give_the_same_result():
    z = leaf(6)
    for target in (Y.numpy(), Y.tolist(), Y.numpy()[::-1].copy()[::-1]):
        assert_close(bce(z, target), reference(z, Y), rtol=1e-14, atol=0)
    assert_close(bce(z, Y > 0.5), reference(z, (Y > 0.5).double()))
    assert_close(bce(z.float(), 1.0), reference(z.float(), torch.ones(6)))
    assert_close(bce(torch.arange(6), Y), reference(torch.arange(6).double(), Y))


def test_the_gradient_is_the_only_array_allocated():
    z, y = leaf(100_000), torch.ones(100_000, dtype=torch.float64)
    bce(z, y)
    tracemalloc.start()
    with torch.profiler.profile(profile_memory=True) as profile:
        bce(z, y).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert z.nbytes <= peak < 1.5 * z.nbytes
    assert max(event.cpu_memory_usage for event in profile.events()) < 1000


def test_a_gradient_has_the_layout_of_its_tensor():
    z = leaf(2, 3, 4).movedim(1, -1)
    assert gradient(cross_entropy(z, LABELS.expand(2, 4)), z).stride() == z.stride()


def test_a_retained_graph_survives_edits_of_its_gradients():
    z = leaf(6)
    loss, expected = bce(z, Y), gradient(reference(z, Y), z)
    for scale in (3, 1, 1):
        result = gradient(loss * scale, z, retain_graph=True)
        assert_close(result, expected * scale)
        result.zero_()


def test_an_edited_input_never_gives_a_wrong_gradient():
    for edited in range(2):
        arrays = leaf(6) * 1, Y.clone()
        loss = bce(*arrays)
        arrays[edited].zero_()
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()
    z, y = leaf(6), Y.numpy().copy()
    loss = bce(z, y)
    y[:] = 0
    loss *= 2
    for create_graph in (True, False):
        result = gradient(loss, z, create_graph=create_graph)
        assert_close(result, 2 * gradient(reference(z, Y), z))


def test_a_checkpoint_holds_nothing_until_the_backward_pass():
    z, y = leaf(100_000), torch.ones(100_000, dtype=torch.float64)
    storages = []

    def step(z):
        logits = 2 * z
        storages.append(StorageWeakRef(logits.untyped_storage()))
        return bce(logits, y)

    expected = gradient(checkpoint(step, z, use_reentrant=False), z)
    tracemalloc.start()
    loss = checkpoint(step, z, use_reentrant=False)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < z.nbytes / 10 and storages[-1].expired()
    assert_close([gradient(loss, z), expected], [gradient(reference(2 * z, y), z)] * 2)


def test_the_graph_lets_go_of_the_gradient():
    z = leaf(6)
    loss = bce(z, Y)
    result = weakref.ref(gradient(loss, z))
    assert result() is None
    with pytest.raises(RuntimeError, match="second time"):
        gradient(loss, z)


def test_inputs_can_be_resized_after_a_call():
    z, labels, weight = leaf(4, 3), LABELS.clone(), CLASS_WEIGHT.clone()
    direction = torch.ones_like(z)
    first = gradient(cross_entropy(z, labels, class_weight=weight), z, create_graph=True)
    gradient(first, z, grad_outputs=direction)
    for tensor in (z, labels, weight, direction):
        assert tensor.untyped_storage().resize_(0).nbytes() == 0
    with pytest.raises(sl.InputTypeError, match="hold their data"):
        cross_entropy(leaf(4, 3), labels)


def test_a_negated_view_is_read_with_its_sign():
    z = torch.complex(Y, Y).conj().imag
    assert z.is_neg()
    assert_close(bce(z, Y), reference(-Y, Y))


def test_scaled_half_precision_gradients_do_not_underflow():
    z, y = torch.full((1000,), 12.0, dtype=torch.float16, requires_grad=True), torch.ones(1000)
    with torch.autocast("cpu", torch.float16):
        loss = bce(z, y)
    torch.amp.GradScaler("cpu").scale(loss).backward()
    assert_close(z.grad, (-(2**16) / 1000 * torch.sigmoid(-z.float())).half(), atol=0, rtol=1e-3)


def test_checkpoints_and_modes_without_gradients():
    z = leaf(6)
    loss = checkpoint(lambda z: bce(2 * z, Y), z, use_reentrant=False)
    assert_close(gradient(loss, z), gradient(reference(2 * z, Y), z))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(bce(z + 0, Y), reference(z, Y))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.vmap(f, in_dims=1),
        lambda f: torch.vmap(torch.func.jacrev(f), in_dims=1),
        lambda f: torch.func.grad(lambda z: torch.vmap(f, in_dims=1)(z).square().sum()),
        lambda f: lambda z: torch.func.jacrev(torch.func.jacrev(f))(z[:, 0]),
        lambda f: lambda z: gradient(torch.vmap(f, in_dims=1)(z).square().sum(), z),
        lambda f: lambda z: torch.autograd.functional.hvp(lambda x: f(x).sum(), z[:, 0], Y),
        lambda f: lambda z: make_fx(lambda x: f(x))(z[:, 0])(z[:, 1]).detach(),
    ],
)
def test_transforms(transform, reduction):
    z = leaf(6, 3)
    functions = (functools.partial(f, target=Y, reduction=reduction) for f in (bce, reference))
    assert_close(*(transform(function)(z) for function in functions))


def test_compile_with_changing_shapes_and_parameters():
    def loss(z, labels, smoothing):
        options = {"class_weight": CLASS_WEIGHT, "label_smoothing": smoothing, "ignore_index": 2}
        return cross_entropy(z, labels, **options)

    compiled = torch.compile(loss, fullgraph=True, dynamic=True)
    for rows, smoothing in [(4, 0.1), (2, 0.2)]:
        z = leaf(rows, 3)
        ours, eager = (function(z, LABELS[:rows], smoothing) for function in (compiled, loss))
        assert_close((ours, gradient(ours, z)), (eager, gradient(eager, z)))


def test_compile_of_transforms():
    per_sample = torch.vmap(torch.func.grad(lambda z: bce(z, Y)))
    z = leaf(2, 6).detach()
    assert_close(torch.compile(per_sample, fullgraph=True, backend="aot_eager")(z), per_sample(z))


def test_an_exported_module_is_differentiable():
    z = leaf(6)
    exported = torch.export.export(as_module(kernels.bce_with_logits), (z.detach(), Y)).module()
    assert_close(gradient(exported(z, Y), z), gradient(reference(z, Y), z))
    with pytest.raises(sl.InputError, match="`target` requires grad"):
        exported(z, Y.clone().requires_grad_())


def test_a_graph_from_another_process_names_the_kernel_that_it_needs():
    with pytest.raises(sl.InputError, match=r"kernel mse-0.*as_function"):
        operator.operator("mse-0 mean", "value", [Y, Y])


def test_vmap_of_an_empty_batch():
    assert torch.vmap(lambda z: bce(z, Y, reduction="none"))(leaf(0, 6)).shape == (0, 6)


def test_forward_mode_raises():
    z = leaf(6).detach()
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(lambda z: bce(z, Y), (z,), (z,))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        bce(z, forward_ad.make_dual(Y, z))


def test_a_third_derivative_raises():
    z = leaf(6)
    first = gradient(bce(z, Y), z, create_graph=True)
    second = gradient(first.sum(), z, create_graph=True)
    with pytest.raises(NotImplementedError, match="third"):
        gradient(second.sum() + z.sum(), z)


@pytest.mark.parametrize("name", ["target", "pos_weight", "sample_weight"])
def test_a_gradient_outside_wrt_raises(name):
    def loss(x):
        return bce(Y, **{"target": Y, name: x})

    x = torch.tensor(0.5, requires_grad=True)
    with pytest.raises(sl.InputError, match=f"`{name}` requires grad"):
        loss(x)
    with pytest.raises(NotImplementedError, match=f"`{name}` requires grad"):
        torch.vmap(loss)(x.expand(2)).sum().backward()
    with torch.no_grad():
        assert loss(x) == loss(0.5)


def test_other_mistakes_are_named():
    for message, mistake in {
        "device meta": lambda: bce(Y.to("meta"), Y.to("meta")),
        "no keyword `out`": lambda: bce(Y, Y, out=np.empty(6)),
        "no keyword `beta`": lambda: as_module(kernels.mse, beta=1),
        "takes the arrays logit, target": lambda: bce(Y),
        r"\(6,\).*\(6, 1\)": lambda: bce(Y[:, None], Y),
        "complex": lambda: bce(Y + 1j, Y),
        "expected a kernel": lambda: as_function(reference),
    }.items():
        with pytest.raises(sl.SymlossError, match=message):
            mistake()


@pytest.mark.parametrize("framework", ["torch", "dask"])
def test_a_missing_framework_gives_the_command(framework):
    code = f"import sys; sys.modules[{framework!r}] = None; import symloss.integrations.{framework}"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f'pip install ".[{framework}]"' in error


def test_a_drop_in_compiles_on_first_use_and_needs_no_sympy_before():
    code = """
import sys, torch
from symloss.integrations.torch import l1_loss, mse_loss
z = torch.ones(3, requires_grad=True)
l1_loss(z, torch.zeros(3)).backward()
assert not {"symloss.api", "torch._dynamo"} & set(sys.modules)
assert torch.compile(mse_loss, fullgraph=True, backend="aot_eager")(z, torch.zeros(3)) == 1
"""
    subprocess.run([sys.executable, "-c", code], check=True)
