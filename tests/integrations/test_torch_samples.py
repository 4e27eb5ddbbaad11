"""The drop-ins on the samples with which PyTorch tests its own losses."""

import functools
import random

import pytest
import torch
import torch.nn.functional as F

import symloss as sl
import symloss.integrations.torch as st

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
# PyTorch has samples only for its function.
WITHOUT_SAMPLES = {"TripletMarginLoss"}


def each_name(names):
    """Some have thousands of samples, or kernels that take long to compile."""
    slow = "gaussian", "poisson", "linear"
    return pytest.mark.parametrize(
        "name",
        [
            pytest.param(x, marks=[pytest.mark.slow] * x.lower().startswith(slow))
            for x in sorted(names)
        ],
    )


@pytest.fixture(autouse=True)
def seed():
    random.seed(0)
    torch.manual_seed(0)


def assert_agree(ours, theirs, arguments, options, parameters=()):
    """In the loss, and in the gradient of each argument for which PyTorch has one."""
    found, expected = (function(*arguments, **options) for function in (ours, theirs))
    torch.testing.assert_close(found, expected, equal_nan=True)
    given = *arguments, *options.values(), *parameters
    leaves = [x for x in given if torch.is_tensor(x) and x.requires_grad]
    if expected.requires_grad and expected.isfinite().all():
        upstream = torch.rand_like(expected)
        gradients = (
            torch.autograd.grad(loss, leaves, upstream, materialize_grads=True)
            for loss in (found, expected)
        )
        for own, other in zip(*gradients, strict=True):
            torch.testing.assert_close(own[~other.isnan()], other[~other.isnan()])


@each_dtype
@pytest.mark.parametrize("requires_grad", [False, True])
@each_name(set(st.__all__) & set(dir(F)))
def test_operator_samples(name, dtype, requires_grad):
    # Not at the top, where every worker would spend five seconds on it.
    from torch.testing._internal.common_methods_invocations import op_db

    variants = [x for x in op_db if x.name == f"nn.functional.{name}"]
    samples = [x for op in variants for x in op.sample_inputs("cpu", dtype, requires_grad)]
    assert samples
    for x in samples:
        assert_agree(getattr(st, name), getattr(F, name), (x.input, *x.args), x.kwargs)


@each_dtype
@each_name(set(st.__all__) & set(dir(torch.nn)) - WITHOUT_SAMPLES)
def test_module_samples(name, dtype):
    from torch.testing._internal.common_modules import module_db

    (info,) = (x for x in module_db if x.module_cls is getattr(torch.nn, name))
    samples = info.module_inputs_func(info, "cpu", dtype, requires_grad=True, training=False)
    assert samples
    for sample in samples:
        made, called = sample.constructor_input, sample.forward_input
        ours, theirs = (getattr(x, name)(*made.args, **made.kwargs) for x in (st, torch.nn))
        for child, layer in theirs.named_children():
            setattr(ours, child, layer)
        given = called.args, called.kwargs, list(theirs.parameters())
        check = functools.partial(assert_agree, ours, theirs, *given)
        if name == "KLDivLoss" and not ours.log_target and (called.args[1] < 0).any():
            # These hold negative probabilities, of which PyTorch makes NaN.
            assert theirs(*called.args).isnan().any()
            with pytest.raises(sl.InputError, match="`target` takes numbers that are 0 or more"):
                check()
        else:
            check()
