"""Kernels as differentiable functions: autograd, the transforms, the compiler and the refusals."""

import copy
import functools
import inspect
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
import symloss.integrations.torch as drop_ins
import symloss_kernels as kernels
from symloss.integrations.torch import as_function, as_module, operator, registry
from symloss.integrations.torch.handover import run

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


def composed(z, target, reduction):
    losses = z.exp().log1p() - target * z
    return losses if reduction == "none" else getattr(losses, reduction)()


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_first_and_second_derivatives(reduction):
    for function, leaves in [
        (functools.partial(bce, target=Y, pos_weight=2, sample_weight=Y + 1), [leaf(6)]),
        (functools.partial(cross_entropy, label=LABELS, class_weight=CLASS_WEIGHT), [leaf(4, 3)]),
        (functools.partial(gaussian, target=Y), [leaf(6), leaf(6)]),
        (functools.partial(gaussian, target=Y), [leaf(6), leaf()]),
    ]:
        function = functools.partial(function, reduction=reduction)
        assert torch.autograd.gradcheck(
            function, leaves, check_batched_grad=True, check_forward_ad=True
        )
        assert torch.autograd.gradgradcheck(function, leaves, check_fwd_over_rev=True)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("method", ["value", "value_and_grad", "hvp"])
def test_opcheck(method, reduction):
    logits = leaf(3, 4).detach().T.requires_grad_(method != "hvp")
    tensors = [logits, LABELS, CLASS_WEIGHT] + [leaf(4, 3)] * (method == "hvp")
    text = f"{registry.register(kernels.cross_entropy, (0,))} {reduction} class_weight"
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
        lambda f: torch.func.jacfwd(torch.vmap(f, in_dims=1)),
        lambda f: torch.vmap(torch.func.hessian(f), in_dims=1),
        lambda f: lambda z: torch.func.jacfwd(torch.func.jacfwd(f))(z[:, 0]),
        lambda f: torch.func.jacrev(torch.func.jacfwd(torch.vmap(f, in_dims=1))),
        lambda f: lambda z: make_fx(lambda x: f(x))(z[:, 0])(z[:, 1]).detach(),
    ],
)
def test_transforms(transform, reduction):
    z = leaf(6, 3)
    functions = (functools.partial(f, target=Y, reduction=reduction) for f in (bce, composed))
    assert_close(*(transform(function)(z) for function in functions))


@pytest.mark.slow
def test_compile_with_changing_shapes_and_parameters():
    def loss(z, labels, smoothing):
        options = {"class_weight": CLASS_WEIGHT, "label_smoothing": smoothing, "ignore_index": 2}
        return cross_entropy(z, labels, **options)

    compiled = torch.compile(loss, fullgraph=True, dynamic=True)
    for rows, smoothing in [(4, 0.1), (2, 0.2)]:
        z = leaf(rows, 3)
        ours, eager = (function(z, LABELS[:rows], smoothing) for function in (compiled, loss))
        assert_close((ours, gradient(ours, z)), (eager, gradient(eager, z)))


def test_a_scheduled_parameter_is_not_compiled_for_each_value():
    from torch._dynamo.testing import CompileCounterWithBackend

    module, counter = as_module(kernels.bce_with_logits), CompileCounterWithBackend("aot_eager")

    def loss(z, weight, smoothing):
        of_rows = drop_ins.cross_entropy(z.view(2, 3), LABELS[:2], label_smoothing=smoothing)
        return bce(z, Y, pos_weight=weight) + module(z, Y) + of_rows

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend=counter)
    for step in range(1, 13):
        z, module.pos_weight = leaf(6), step / 7
        ours, eager = (function(z, step / 3, step / 13) for function in (compiled, loss))
        assert_close((ours, gradient(ours, z)), (eager, gradient(eager, z)), rtol=1e-14, atol=1e-15)
    assert counter.frame_count <= 3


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


@pytest.mark.slow
def test_an_exported_program_loads_in_another_process(tmp_path):
    @sl.loss
    def quartic(prediction: sl.Real, target: sl.Real):
        return (prediction - target) ** 4 / 3

    class Model(torch.nn.Module):
        def forward(self, z, weight, labels):
            return own(z, 0.5) + cross_entropy(drop_ins.LazyLogits(z, weight), labels)

    own, inputs = as_function(quartic), (leaf(4, 2), leaf(3, 2), LABELS)
    program = torch.export.export(Model(), tuple(x.detach() for x in inputs))
    torch.export.save(program, tmp_path / "model.pt2")
    loss = Model()(*inputs)
    torch.save((inputs, loss.detach(), gradient(loss, inputs[0])), tmp_path / "expected.pt")
    code = """
import sys, torch, symloss.integrations.torch
inputs, *expected = torch.load("expected.pt")
loss = torch.export.load("model.pt2").module()(*inputs)
torch.testing.assert_close([loss, *torch.autograd.grad(loss, inputs[0])], expected)
assert "symloss.api" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)


def test_every_kernel_survives_the_text_of_an_exported_graph():
    for name in kernels.__all__:
        kernel = getattr(kernels, name)
        restored, wrt = registry._unpacked(registry._packed(kernel, (0, 1)))
        assert (restored.signature, restored.formula.nodes) == (
            kernel.signature,
            kernel.formula.nodes,
        )
        assert wrt == (0, 1)


def test_a_graph_from_another_process_names_the_kernel_that_it_needs():
    with pytest.raises(sl.InputError, match=r"kernel mse-0.*as_function"):
        operator.operator("mse-0 mean", "value", [Y, Y])


def test_vmap_of_an_empty_batch():
    assert torch.vmap(lambda z: bce(z, Y, reduction="none"))(leaf(0, 6)).shape == (0, 6)
    assert torch.vmap(lambda z: bce(z, Y))(leaf(0, 6)).shape == (0,)
    assert torch.vmap(lambda w: bce(Y, Y, pos_weight=w))(torch.ones(0)).shape == (0,)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_vmap_is_one_call_in_which_each_member_has_its_own_mean(reduction, monkeypatch):
    def loss(z, labels, weight):
        options = {"class_weight": CLASS_WEIGHT, "ignore_index": 1, "sample_weight": weight}
        return cross_entropy(z, labels, reduction=reduction, **options).sum()

    # The second member has only ignored rows, and the third no weight.
    labels = torch.stack([LABELS, torch.ones_like(LABELS), LABELS, LABELS.flip(0)])
    for weights in (torch.tensor([1.0, 2, 0, 3]), torch.arange(16.0).view(4, 4)):
        batch, calls = (leaf(4, 4, 3).detach(), labels, weights), []
        members = [torch.func.grad_and_value(loss)(*x) for x in zip(*batch, strict=True)]
        with monkeypatch.context() as patch:
            patch.setattr(operator, "run", lambda *x, calls=calls: calls.append(x) or run(*x))
            found = torch.vmap(torch.func.grad_and_value(loss))(*batch)
        assert_close(found, tuple(map(torch.stack, zip(*members, strict=True))), equal_nan=True)
        assert len(calls) == 1


def test_vmap_over_scalars_and_parameters():
    z, numbers = leaf(3, 6).detach().float(), Y[1:4]
    for function, batch in [
        (lambda z, y: bce(z, y), (z, numbers)),
        (lambda y: bce(z[0], y), (numbers,)),
        (lambda z: bce(z, Y[2]), (z[:, 0],)),
        (lambda y: bce(z[0, 0], y), (numbers.float(),)),
        (lambda z, w: bce(z, Y, pos_weight=w), (z, numbers)),
        (lambda z, label: cross_entropy(z, label), (z, LABELS[:3])),
        (lambda label: cross_entropy(z, label), (LABELS[:3],)),
    ]:
        expected = torch.stack([function(*x) for x in zip(*batch, strict=True)])
        assert_close(torch.vmap(function)(*batch), expected)
    with pytest.raises(sl.InputError, match="takes rows"):
        torch.vmap(cross_entropy)(z[:, 0], LABELS[:3])


def test_forward_mode_raises_where_there_is_no_derivative():
    z = leaf(6).detach()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="`target` requires"):
        bce(z, forward_ad.make_dual(Y, z))
    for outer in (torch.func.jacfwd, torch.func.jacrev):
        with pytest.raises(NotImplementedError, match="third"):
            outer(torch.func.hessian(lambda z: bce(z, Y)))(z)
    exported = torch.export.export(as_module(kernels.bce_with_logits), (z, Y)).module()
    with pytest.raises(NotImplementedError, match="no forward mode"):
        torch.func.jvp(lambda z: exported(z, Y), (z,), (z,))


def test_forward_mode_needs_no_grad_mode():
    z, target = leaf(6), Y.clone().requires_grad_()
    with torch.no_grad(), forward_ad.dual_level():
        losses = (f(forward_ad.make_dual(z, Y), target) for f in (bce, reference))
        assert_close(*(forward_ad.unpack_dual(x).tangent for x in losses))


def test_a_tangent_passes_through_an_earlier_graphs_backward_pass():
    z, one = leaf(6), torch.ones((), dtype=torch.float64)
    loss = bce(z, Y)
    with forward_ad.dual_level():
        result = gradient(loss, z, grad_outputs=forward_ad.make_dual(one, 2 * one))
        assert_close(forward_ad.unpack_dual(result).tangent, 2 * gradient(reference(z, Y), z))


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


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_tensors_that_are_not_dense_are_refused_by_name():
    import torch.testing._internal.distributed.fake_pg
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard

    torch.distributed.init_process_group(
        store=torch.distributed.HashStore(), rank=0, world_size=1, backend="fake"
    )
    try:
        sharded = DTensor.from_local(leaf(4, 3), DeviceMesh("cpu", [0]), [Shard(0)])
    finally:
        torch.distributed.destroy_process_group()
    rows = [torch.ones(2, 3), torch.ones(1, 3)]
    for message, x in [
        ("DTensor", sharded),
        ("nested", torch.nested.nested_tensor(rows)),
        ("nested", torch.nested.nested_tensor(rows, layout=torch.jagged)),
        ("sparse", torch.eye(3).to_sparse()),
    ]:
        functions = [getattr(drop_ins, name) for name in drop_ins.functional.__all__]
        for function in (bce, cross_entropy, drop_ins.LazyLogits, *functions):
            parameters = inspect.signature(function).parameters.values()
            count = max(sum(p.default is p.empty for p in parameters), 2)
            with pytest.raises(sl.InputTypeError, match=message):
                function(*[x] * count)


def test_other_mistakes_are_named():
    for message, mistake in {
        "device meta": lambda: bce(Y.to("meta"), Y.to("meta")),
        "no keyword `out`": lambda: bce(Y, Y, out=np.empty(6)),
        "no keyword `beta`": lambda: as_module(kernels.mse, beta=1),
        "takes the arrays logit, target": lambda: bce(Y),
        r"\(6,\).*\(6, 1\)": lambda: bce(Y[:, None], Y),
        "complex": lambda: bce(Y + 1j, Y),
        "`logit` requires grad.*as_function": lambda: kernels.bce_with_logits(leaf(6), Y),
        "expected a kernel": lambda: as_function(reference),
    }.items():
        with pytest.raises(sl.SymlossError, match=message):
            mistake()


@pytest.mark.parametrize("framework", ["torch", "dask"])
def test_a_missing_framework_gives_the_command(framework):
    code = f"import sys; sys.modules[{framework!r}] = None; import symloss.integrations.{framework}"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f'pip install ".[{framework}]"' in error


@pytest.mark.slow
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
