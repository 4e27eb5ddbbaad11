import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import sympy as sp
from jax import numpy as jnp

import symloss as sl
import symloss_kernels as kernels
from symloss.errors import DeviceError, InputError, InputTypeError
from symloss.integrations.jax import as_function, handover

rng = np.random.default_rng(0)
Z, V = rng.normal(size=(2, 6, 4)).astype(np.float32)
Y, W = rng.random((6, 4), np.float32), rng.random(6, np.float32)
LABELS = rng.integers(4, size=6)

bce, cross_entropy = as_function(kernels.bce_with_logits), as_function(kernels.cross_entropy)
optax_bce = optax.sigmoid_binary_cross_entropy
optax_cross_entropy = optax.softmax_cross_entropy_with_integer_labels


@pytest.fixture(autouse=True)
def in_float32():
    """The benchmarks' tests change this setting for the whole process."""
    with jax.enable_x64(False):
        yield


def assert_close(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6, strict=True)


def assert_agree(transform, ours, theirs, *arguments):
    assert_close(*(jax.jit(transform(f))(*arguments) for f in (ours, theirs)))


@pytest.mark.parametrize(
    ("name", "theirs", "target"),
    [
        ("bce_with_logits", optax_bce, Y),
        ("cross_entropy", optax_cross_entropy, LABELS),
        ("huber", optax.huber_loss, Y),
    ],
)
def test_values_and_gradients_match_optax(name, theirs, target):
    ours = as_function(getattr(kernels, name))
    assert_agree(jax.value_and_grad, ours, lambda z, y: theirs(z, y).mean(), Z, target)


TRANSFORMS = {
    "jvp": lambda f: lambda z: jax.jvp(f, (z,), (V,)),
    "jacrev": jax.jacrev,
    "hessian": jax.hessian,
    "reverse over reverse": lambda f: jax.jacrev(jax.jacrev(f)),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(lambda z: (f(z) ** 2).sum())),
}


@pytest.mark.parametrize("reduction", ["mean", pytest.param("none", marks=pytest.mark.slow)])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transformations_match_optax(transform, reduction):
    def theirs(z):
        values = optax_cross_entropy(z, LABELS)
        return values.mean() if reduction == "mean" else values

    assert_agree(
        TRANSFORMS[transform], lambda z: cross_entropy(z, LABELS, reduction=reduction), theirs, Z
    )


def test_the_tails_keep_their_digits():
    z, y = jnp.array([20.0, -20, 80]), jnp.array([1.0, 0, 1])
    tail = np.exp(-np.abs(np.float64(z)))
    gradient = jax.grad(lambda z: bce(z, y, reduction="sum"))
    np.testing.assert_allclose(gradient(z), -np.sign(z) * tail, rtol=1e-6)
    np.testing.assert_allclose(np.diag(jax.jacfwd(gradient)(z)), tail, rtol=1e-6)
    value, slopes = jax.value_and_grad(cross_entropy)(jnp.array([30.0, 0, 0, 0]), 0)
    np.testing.assert_allclose([value, -slopes[0]], 3 * np.exp(-30), rtol=1e-6)


def test_vmap_is_one_call_of_the_kernel(monkeypatch):
    calls, run = [], handover._run
    monkeypatch.setattr(handover, "_run", lambda *x, **y: calls.append(run(*x, **y)))

    def mapped(f):
        return jax.vmap(jax.vmap(jax.value_and_grad(f), (0, None)), (2, 1))

    batch, labels = np.stack([Z, V, Y]), np.stack([LABELS] * 4, axis=1)
    assert_agree(mapped, bce, lambda z, y: optax_bce(z, y).mean(), batch, Y)
    assert_agree(
        lambda f: jax.vmap(jax.value_and_grad(f), (0, 1)),
        cross_entropy,
        lambda z, y: optax_cross_entropy(z, y).mean(),
        batch,
        labels[:, :3],
    )
    assert len(calls) == 2


@pytest.mark.parametrize("keyword", ["class_weight", "sample_weight", "ignore_index"])
@pytest.mark.parametrize("is_mapped", [False, True])
def test_each_member_of_a_batch_has_its_own_mean(keyword, is_mapped):
    values = {"class_weight": Y[:2], "sample_weight": Y.T[:2], "ignore_index": LABELS[:2]}[keyword]
    values = values if is_mapped else values[[0, 0]]
    both = jax.value_and_grad(lambda z, x: cross_entropy(z, LABELS, **{keyword: x}))
    batch = np.stack([Z, V])
    found = (
        jax.vmap(both)(batch, values) if is_mapped else jax.vmap(both, (0, None))(batch, values[0])
    )
    for i in range(2):
        wanted = kernels.cross_entropy.value_and_grad(batch[i], LABELS, **{keyword: values[i]})
        assert_close((found[0][i], found[1][i]), wanted)


@pytest.mark.slow
def test_a_decorated_loss_of_two_arrays_with_a_shared_scalar_in_float64():
    @sl.loss(wrt=("location", "log_scale"))
    def normal(location: sl.Real, log_scale: sl.Real, target: sl.Real):
        return (location - target) ** 2 * sp.exp(-2 * log_scale) / 2 + log_scale

    def theirs(location, log_scale, target):
        return jnp.mean((location - target) ** 2 * jnp.exp(-2 * log_scale) / 2 + log_scale)

    with jax.enable_x64():
        arguments = np.float64(W), 0.3, np.float64(Z[:, 0])
        assert_agree(
            lambda f: jax.value_and_grad(f, (0, 1)), as_function(normal), theirs, *arguments
        )
        ours = as_function(kernels.gaussian)
        assert_agree(lambda f: jax.hessian(f, (0, 1)), ours, theirs, *arguments)


def test_a_scheduled_parameter_inside_scan():
    def step(total, weight):
        return total + bce(Z, Y, pos_weight=weight), None

    wanted = sum(kernels.bce_with_logits(Z, Y, pos_weight=x) for x in W)
    assert_close(jax.lax.scan(step, 0.0, W)[0], wanted)


def test_under_jaxs_debugging_switches():
    with jax.disable_jit():
        assert bce(Z, Y) == kernels.bce_with_logits(Z, Y)
    with jax.debug_nans(), pytest.raises(FloatingPointError):
        bce(Z * np.nan, Y)


def test_axis_names_the_rows():
    wanted = jax.grad(cross_entropy)(Z, LABELS).T
    assert_close(jax.grad(as_function(kernels.cross_entropy, axis=0))(Z.T, LABELS), wanted)
    assert_close(jax.grad(cross_entropy)(Z.T, LABELS, axis=0), wanted)


@pytest.mark.slow
def test_data_as_users_hold_it():
    wanted = cross_entropy(Z, LABELS)
    assert cross_entropy(pd.DataFrame(Z), label=pd.Series(LABELS, dtype="Int64")) == wanted
    assert pickle.loads(pickle.dumps(cross_entropy))(Z.astype(">f4"), list(LABELS)) == wanted
    half = jnp.asarray(Z, jnp.bfloat16)
    value, gradient = jax.value_and_grad(cross_entropy)(half, LABELS)
    assert value == cross_entropy(half.astype(float), LABELS).astype(jnp.bfloat16)
    assert value.dtype == gradient.dtype == jnp.bfloat16
    assert bce(Z[:0], Y[:0], reduction="sum") == 0


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.grad, jax.vmap])
def test_a_bad_label_raises(transform):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=r"label\[5\] is 4"):
        transform(cross_entropy)(Z, np.r_[LABELS[:5], 4]).block_until_ready()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bce(Z, W), InputError, "only a scalar broadcasts"),
        (lambda: bce(Z, Y, reduction="max"), InputError, "`reduction` takes"),
        (lambda: bce(Z, Y, pos_weight=W), InputError, "`pos_weight` takes one number"),
        (lambda: bce(Z, Y, gamma=2), InputTypeError, "gamma"),
        (lambda: bce(Z, jnp.asarray(Y) * 1j), InputTypeError, "real numbers"),
        (lambda: as_function(kernels.huber, axis=0), InputTypeError, "no rows"),
        (lambda: cross_entropy(Z, LABELS, axis=2), InputError, "`axis` is 2"),
        (lambda: jax.grad(bce, 1)(Z, Y), InputError, "no gradient for `target`"),
        (lambda: jax.grad(jax.grad(jax.grad(bce)))(1.0, 1.0), NotImplementedError, "third"),
    ],
)
def test_mistakes_are_named_when_jax_traces(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_other_devices_are_refused_by_name(platform):
    with pytest.raises(DeviceError, match=f"only on the CPU, not on {platform}"):
        jax.jit(bce).trace(Z, Y).lower(lowering_platforms=(platform,))


ON_TWO_DEVICES = """
import sys

import symloss_kernels
assert "jax" not in sys.modules
import jax, numpy as np
from symloss.integrations.jax import as_function

kernel = symloss_kernels.bce_with_logits
bce, z = as_function(kernel), np.linspace(-3, 3, 8, dtype=np.float32)
with jax.set_mesh(jax.make_mesh((2,), ("i",))):
    def of_shard(z):
        return jax.lax.pmean(bce(z, 1.0), "i")

    mapped = jax.shard_map(of_shard, in_specs=jax.P("i"), out_specs=jax.P())
    for loss in (mapped, lambda z: bce(z, 1.0)):
        gradient = jax.jit(jax.grad(loss))(jax.device_put(z, jax.P("i")))
        np.testing.assert_allclose(gradient, kernel.grad(z, 1.0), rtol=1e-6)

# The process must end although XLA has yet to call Python.
pending = jax.jit(lambda x: bce(x @ x @ x, 1.0))(np.zeros((1000, 1000), np.float32))
"""


@pytest.mark.slow
def test_sharded_arrays_and_an_exit_in_the_middle_of_a_call():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-c", ON_TWO_DEVICES]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


def test_a_learned_vector_has_the_sum_of_the_samples_gradients():
    score, level, cuts = np.float32([0.3, -1, 2]), np.array([0, 1, 2]), np.float32([-1, 1])
    loss = as_function(kernels.ordered_logit)
    found = jax.grad(lambda x: loss(score, level, cuts=x))(cuts)
    expected = kernels.ordered_logit.grad(score, level, cuts=cuts)[1]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
