"""The contestants. Each turns a cell's data into a call without arguments, or into None.

The data is put into the contestant's own array type beforehand. Integer and bool targets stay so,
and are converted inside the call.
"""

import functools
from types import SimpleNamespace

import numpy as np
from formulas import DIAGONALS, FORMULAS

from symloss.ir.signature import LABEL


def symloss(data):
    options = dict(data.parameters) if data.cell.variant == "parameters" else {}
    if data.weight is not None:
        options["sample_weight"] = data.weight
    if data.vector:
        options["vector"] = tuple(data.vector) if data.wrt > 1 else data.vector[0]
    return functools.partial(getattr(data.kernel, data.cell.method), *data.arrays, **options)


class _Objective:
    """The reduced loss, of the differentiated arrays and of everything else."""

    def __init__(self, data, xp, built_ins):
        self.xp, self.parameters = xp, data.parameters
        self.is_mean = data.signature.reduction == "mean"
        self.is_label = [x.domain == LABEL for x in data.signature.arrays[data.wrt :]]
        self.formula, self.diagonal = FORMULAS[data.cell.loss], DIAGONALS.get(data.cell.loss)
        self.built_in = built_ins.get(data.cell.loss)

    def __call__(self, predictions, targets, weight):
        xp, dtype = self.xp, predictions[0].dtype
        pairs = zip(targets, self.is_label, strict=True)
        arrays = (*predictions, *(x if is_label else xp.cast(x, dtype) for x, is_label in pairs))
        if self.built_in is None:
            values = self.formula(xp, *arrays, **self.parameters)
        elif weight is None:
            return self.built_in("mean" if self.is_mean else "sum", *arrays, **self.parameters)
        else:
            values = self.built_in("none", *arrays, **self.parameters)
        if weight is None:
            return values.mean() if self.is_mean else values.sum()
        return (values * weight).sum() / weight.sum() if self.is_mean else (values * weight).sum()

    def textbook_diagonal(self, predictions, weight):
        (rows,) = predictions
        share = 1 / len(rows) if weight is None else (weight / weight.sum())[:, None]
        return (self.diagonal(self.xp, rows) * share,)


def _transformed(method, objective, grad, value_and_grad, hessian_times):
    """The method, from the function transformations that JAX and `torch.func` both have."""

    def run(predictions, targets, weight, vector):
        def loss(predictions):
            return objective(predictions, targets, weight)

        def component(index, x):
            return grad(loss)((*predictions[:index], x, *predictions[index + 1 :]))[index]

        if method == "value":
            return loss(predictions)
        if method == "value_and_grad":
            return value_and_grad(loss, predictions)
        if method == "grad":
            return grad(loss)(predictions)
        if method == "hvp":
            return hessian_times(grad(loss), predictions, vector)[1]
        if objective.diagonal:
            return grad(loss)(predictions), objective.textbook_diagonal(predictions, weight)
        pairs = [
            hessian_times(functools.partial(component, index), x, objective.xp.ones_like(x))
            for index, x in enumerate(predictions)
        ]
        return [first for first, _ in pairs], [second for _, second in pairs]

    return run


def _arguments(data, convert):
    arrays = tuple(map(convert, data.arrays))
    weight = None if data.weight is None else convert(data.weight)
    return arrays[: data.wrt], arrays[data.wrt :], weight, tuple(map(convert, data.vector))


def _namespace(library, **others):
    shared = ("exp", "expm1", "log", "log1p", "maximum", "ones_like", "sqrt", "square", "where")
    shared += ("atan", "minimum", "sin")
    return SimpleNamespace(**{name: getattr(library, name) for name in shared}, **others)


def _torch_objective(data):
    import torch
    from torch.nn import functional as f

    def plain(function, **fixed):
        return lambda how, *arrays, **named: function(*arrays, reduction=how, **fixed, **named)

    def with_logits(how, z, y, pos_weight):
        weight = None if pos_weight == 1 else z.new_full((), pos_weight)
        return f.binary_cross_entropy_with_logits(z, y, reduction=how, pos_weight=weight)

    def kl_div(how, log_q, p):
        if how == "none":
            return f.kl_div(log_q, p, reduction="none").sum(-1)
        return f.kl_div(log_q, p, reduction="batchmean")

    built_ins = {
        "bce": plain(f.binary_cross_entropy),
        "bce_with_logits": with_logits,
        "cosine_embedding": plain(f.cosine_embedding_loss),
        "cross_entropy": plain(f.cross_entropy),
        "hinge_embedding": plain(f.hinge_embedding_loss),
        "huber": plain(f.huber_loss),
        "kl_div": kl_div,
        "l1": plain(f.l1_loss),
        "mse": plain(f.mse_loss),
        "nll": plain(f.nll_loss),
        "poisson": plain(f.poisson_nll_loss),
        "smooth_l1": plain(f.smooth_l1_loss),
        "soft_cross_entropy": plain(f.cross_entropy),
        "sse": plain(f.mse_loss),
        "triplet_margin": plain(f.triplet_margin_loss, eps=0.0),
    }
    xp = _namespace(
        torch,
        cast=lambda x, dtype: x.to(dtype),
        i0e=torch.special.i0e,
        lgamma=torch.lgamma,
        log_ndtr=torch.special.log_ndtr,
        log_softmax=lambda z: z.log_softmax(-1),
        pick=lambda rows, label: rows.gather(-1, label[:, None])[:, 0],
        relu=torch.relu,
        sigmoid=torch.sigmoid,
        softmax=lambda z: z.softmax(-1),
        softplus=lambda x: f.softplus(x, threshold=40),
        xlogy=torch.xlogy,
    )
    return _Objective(data, xp, built_ins)


def torch_eager(data):
    import torch

    objective, method = _torch_objective(data), data.cell.method
    predictions, targets, weight, vector = _arguments(data, torch.from_numpy)
    for x in predictions:
        x.requires_grad_(method != "value")
    twice = method == "hvp" or (method == "grad_hess" and not objective.diagonal)
    ones = [torch.ones_like(x) for x in predictions if method == "grad_hess"]

    def second(gradients, inputs, directions):
        if not any(x.requires_grad for x in gradients):
            return [torch.zeros_like(x) for x in inputs]
        return torch.autograd.grad(gradients, inputs, directions, True, materialize_grads=True)

    def run():
        value = objective(predictions, targets, weight)
        if method == "value":
            return value
        gradients = torch.autograd.grad(value, predictions, create_graph=twice)
        if method == "hvp":
            return second(gradients, predictions, vector)
        if method != "grad_hess":
            return gradients if method == "grad" else (value, gradients)
        if twice:
            each = zip(gradients, predictions, ones, strict=True)
            return gradients, [second([g], [x], [one]) for g, x, one in each]
        with torch.no_grad():
            return gradients, objective.textbook_diagonal(predictions, weight)

    return run


def torch_compile(data):
    """Forward and backward in one graph, for this shape alone: its fastest configuration."""
    import torch
    from torch import func

    def hessian_times(gradient, at, vector):
        first, pull_back = func.vjp(gradient, at)
        return first, pull_back(vector)[0]

    def value_and_grad(loss, at):
        return func.grad_and_value(loss)(at)[::-1]

    torch.compiler.reset()
    objective = _torch_objective(data)
    run = _transformed(data.cell.method, objective, func.grad, value_and_grad, hessian_times)
    compiled = torch.compile(run, fullgraph=True, dynamic=False)
    return functools.partial(compiled, *_arguments(data, torch.from_numpy))


def jax_jit(data):
    import jax
    from jax import nn
    from jax import numpy as jnp
    from jax.scipy import special
    from optax import losses

    def reduced(function):
        reductions = {"mean": jnp.mean, "sum": jnp.sum, "none": lambda values: values}
        return lambda how, *arrays, **named: reductions[how](function(*arrays, **named))

    built_ins = {
        "huber": losses.huber_loss,
        "kl_div": losses.kl_divergence,
        "log_cosh": losses.log_cosh,
        "mse": losses.squared_error,
        "sse": losses.squared_error,
        "triplet_margin": functools.partial(losses.triplet_margin_loss, eps=0.0),
    }
    # Optax has these only for the default parameters.
    defaults = {
        "bce_with_logits": losses.sigmoid_binary_cross_entropy,
        "cross_entropy": losses.softmax_cross_entropy_with_integer_labels,
        "focal": losses.sigmoid_focal_loss,
        "hinge": losses.hinge_loss,
        "soft_cross_entropy": losses.softmax_cross_entropy,
    }
    if data.cell.variant != "parameters" and data.cell.loss in defaults:
        built_ins[data.cell.loss] = lambda *arrays, **_: defaults[data.cell.loss](*arrays)
    xp = _namespace(
        jnp,
        cast=lambda x, dtype: x.astype(dtype),
        i0e=special.i0e,
        lgamma=special.gammaln,
        log_ndtr=special.log_ndtr,
        log_softmax=nn.log_softmax,
        pick=lambda rows, label: jnp.take_along_axis(rows, label[:, None], -1)[:, 0],
        relu=nn.relu,
        sigmoid=nn.sigmoid,
        softmax=nn.softmax,
        softplus=nn.softplus,
        xlogy=special.xlogy,
    )
    # Handing the call to another thread only adds time when its result is awaited.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", data.cell.dtype == "float64")
    run = _transformed(
        data.cell.method,
        _Objective(data, xp, {name: reduced(function) for name, function in built_ins.items()}),
        jax.grad,
        lambda loss, at: jax.value_and_grad(loss)(at),
        lambda gradient, at, vector: jax.jvp(gradient, (at,), (vector,)),
    )
    arguments = _arguments(data, jnp.array)
    # All results come from one executable, so waiting for one is enough, and quicker.
    flat = jax.jit(lambda *arguments: jax.tree.leaves(run(*arguments)))

    def call():
        results = flat(*arguments)
        results[-1].block_until_ready()
        return results

    return call


def scikit_learn(data):
    """Its compiled losses. It is spared the scaling of its results, which `rescale` does."""
    from sklearn._loss import loss as losses

    cell, parameters, weight = data.cell, data.parameters, data.weight
    known = {
        "bce_with_logits": (losses.HalfBinomialLoss, 1),
        "cross_entropy": (lambda: losses.HalfMultinomialLoss(n_classes=cell.shape[-1]), 1),
        "gamma": (losses.HalfGammaLoss, 1),
        "huber": (lambda: losses.HuberLoss(delta=parameters["delta"]), 1),
        "l1": (losses.AbsoluteError, 1),
        "mse": (losses.HalfSquaredError, 2),
        "pinball": (lambda: losses.PinballLoss(quantile=parameters["level"]), 1),
        "poisson": (losses.HalfPoissonLoss, 1),
        "sse": (losses.HalfSquaredError, 2),
        "tweedie": (lambda: losses.HalfTweedieLoss(power=parameters["power"]), 1),
    }
    lacks_option = parameters.get("pos_weight", 1) != 1 or parameters.get("label_smoothing")
    inexact_hessian = cell.method == "grad_hess" and cell.loss in ("l1", "pinball")
    if cell.loss not in known or cell.method == "hvp" or lacks_option or inexact_hessian:
        return None
    make, factor = known[cell.loss]
    loss = make()
    z, y = (x if data.signature.has_rows else x.ravel("K") for x in data.arrays)
    threads = cell.threads if z.size >= 10_000 else 1
    names = {"value": "loss", "grad": "gradient", "value_and_grad": "loss_gradient"}
    function = getattr(loss, names.get(cell.method, "gradient_hessian"))

    def run():
        results = function(y.astype(z.dtype, copy=False), z, weight, n_threads=threads)
        if cell.method == "value_and_grad":
            return results[0].sum(), results[1]
        return results.sum() if cell.method == "value" else results

    def rescale(result):
        total = len(y) if weight is None else weight.sum(dtype=float)
        scale = factor / total if data.signature.reduction == "mean" else factor
        order = "F" if cell.variant == "fortran" else "C"
        return scale * (result.reshape(cell.shape, order=order) if result.ndim else result)

    run.rescale = rescale
    return run


PEERS = {
    "torch": torch_eager,
    "torch.compile": torch_compile,
    "jax": jax_jit,
    "sklearn": scikit_learn,
}


def results_of(call):
    """What a contestant returns, as a flat list of NumPy arrays."""

    def flatten(result):
        if isinstance(result, tuple | list):
            return [x for part in result for x in flatten(part)]
        return [result.numpy(force=True) if hasattr(result, "detach") else np.asarray(result)]

    return [getattr(call, "rescale", np.asarray)(x) for x in flatten(call())]


def agrees(ours, theirs):
    """By the sum of the differences, as a rare sample at a kink may fall on either side."""
    tolerance = 2e-3 if ours[0].dtype == np.float32 else 1e-7
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and np.abs(a - b).sum() <= tolerance * (np.abs(a).sum() + 1e-3)
        for a, b in zip(ours, theirs, strict=True)
    )
