"""A loss of `LazyLogits`: the output layer, the kernel and the layer's gradients, block by block.

The operator takes all arguments as one list of tensors. `counts` has the number of tensors in each
argument, which is above 1 for the factors of lazy logits.
"""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from symloss.errors import InputError
from symloss.integrations.torch import means, operator, registry
from symloss.integrations.torch.dtypes import WORKING, widened
from symloss.integrations.torch.eager import is_plain, keeps_graph
from symloss.integrations.torch.handover import Call, as_out, run, working_dtype
from symloss.integrations.torch.lazy import default_block_rows, formed


def loss(call: Call, block_rows: int | None, counts: Sequence[int], *parts: Any) -> Tensor:
    tensors = list(map(operator.as_operand, parts))
    # The gradients wait for the backward pass if it has a factor for each sample, or if they would
    # underflow in float16 without the loss scale.
    waits = call.reduction == "none" or any(x.dtype is torch.float16 for x in tensors)
    wanted = [x.requires_grad and torch.is_grad_enabled() and not waits for x in tensors]
    return sweep(registry.text_of(call), block_rows, list(counts), tensors, wanted, None)[0]


def _grouped(items: Sequence[Any], counts: Sequence[int]) -> list[Sequence[Any]]:
    return [items[a:b] for a, b in itertools.pairwise((0, *itertools.accumulate(counts)))]


def _logits_shape(groups: Sequence[Sequence[Tensor]]) -> tuple[int, ...]:
    hidden, weight, *_ = next(x for x in groups if len(x) > 1)
    return *hidden.shape[:-1], weight.shape[0]


def _zero_gradients(tensors: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    """They are added up in float32 at least."""
    return [
        x.new_zeros(x.shape, dtype=x.dtype if x.dtype in WORKING else torch.float32) if on else None
        for x, on in zip(tensors, wanted, strict=True)
    ]


@torch.library.custom_op("symloss::sweep", mutates_args=())
def sweep(
    text: str,
    block_rows: int | None,
    counts: list[int],
    tensors: list[Tensor],
    wanted: list[bool],
    upstream: Tensor | None,
) -> list[Tensor]:
    """The loss, then the gradient of each wanted tensor, times `upstream` if there is one."""
    operator.refuse_forward_mode()
    call, gradients = registry.parse(text), _zero_gradients(tensors, wanted)
    batch = _Batch(call, _grouped(tensors, counts), _grouped(gradients, counts), block_rows)
    # A kernel is not part of autograd, and within an operator tensors may still require grad.
    with torch.no_grad():
        value = batch.sweep(upstream)
    return [value, *(x for x in gradients if x is not None)]


@sweep.register_fake
def _empty_results(
    text: str,
    block_rows: int | None,
    counts: list[int],
    tensors: list[Tensor],
    wanted: list[bool],
    upstream: Tensor | None,
) -> list[Tensor]:
    call, groups = registry.parse(text), _grouped(tensors, counts)
    shape = _logits_shape(groups)[:-1] if call.reduction == "none" else ()
    leaders = [x[0] for x in groups]
    value = leaders[call.wrt[0]].new_empty(shape, dtype=working_dtype(call, leaders))
    return [value, *(x for x in _zero_gradients(tensors, wanted) if x is not None)]


def _setup(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.text, ctx.block_rows, ctx.counts, tensors, ctx.wanted, _ = inputs
    call = registry.parse(ctx.text)
    for index, group in enumerate(_grouped(tensors, ctx.counts)):
        if index not in call.wrt and any(x.requires_grad for x in group):
            raise InputError(operator.no_gradient(call.kernel, call.keywords, index))
    ctx.needed = [x.requires_grad for x in tensors]
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*tensors, *output[1:])


def _backward(ctx: Any, upstreams: list[Tensor | None]) -> tuple[Any, ...]:
    saved, upstream, needed = ctx.saved_tensors, upstreams[0], ctx.needed
    tensors, gradients = list(saved[: len(needed)]), saved[len(needed) :]
    if upstream is None:
        gradients = [None] * sum(needed)
    elif not is_plain(upstream):
        gradients = _through_autograd(ctx, tensors, upstream)
    elif ctx.wanted != needed:
        _, *gradients = sweep(ctx.text, ctx.block_rows, ctx.counts, tensors, needed, upstream)
    elif keeps_graph() or type(upstream) is not Tensor:
        gradients = [x * upstream for x in gradients]
    else:
        gradients = [x.mul_(upstream) for x in gradients]
    found = iter(gradients)
    results = [next(found) if on else None for on in needed]
    return None, None, None, results, None, None


def _through_autograd(ctx: Any, tensors: Sequence[Tensor], upstream: Tensor) -> Sequence[Tensor]:
    """Gradients that have derivatives of their own, for which the logits are formed whole."""
    options = {"create_graph": torch.is_grad_enabled()}
    with torch.enable_grad():
        # Views keep the factors apart where one is made from another.
        tensors = [x.view_as(x) for x in tensors]
        groups = _grouped(tensors, ctx.counts)
        arguments = [widened(formed(x)) if len(x) > 1 else x[0] for x in groups]
        (value,) = operator.evaluate(registry.parse(ctx.text), "value", arguments)
    inputs = list(itertools.compress(tensors, ctx.needed))
    return torch.autograd.grad(value, inputs, upstream, **options)


sweep.register_autograd(_backward, setup_context=_setup)


class _Layer:
    """Forms blocks of logits in one buffer, and passes their gradients on to the factors."""

    def __init__(
        self, factors: Sequence[Tensor], gradients: Sequence[Tensor | None], rows: int
    ) -> None:
        hidden, *others = factors
        self.hidden = hidden.reshape(math.prod(hidden.shape[:-1]), hidden.shape[-1])
        self.weight, *self.bias = (x.to(hidden.dtype) for x in others)
        self.of_hidden, self.of_weight, self.of_bias, *_ = *gradients, None
        self.buffer = hidden.new_empty(rows, len(self.weight))

    def unformed(self, rows: slice) -> Tensor:
        return self.buffer[: rows.stop - rows.start]

    def logits(self, rows: slice) -> Tensor:
        operands, out = (self.hidden[rows], self.weight.T), self.unformed(rows)
        if self.bias:
            return widened(torch.addmm(self.bias[0], *operands, out=out))
        return widened(torch.mm(*operands, out=out))

    def add_gradient(self, rows: slice, gradient: Tensor) -> None:
        if self.of_bias is not None:
            self.of_bias += gradient.sum(0)
        if gradient.dtype != self.buffer.dtype:
            gradient = self.unformed(rows).copy_(gradient)
        if self.of_hidden is not None:
            _add_product(self.of_hidden.view_as(self.hidden)[rows], gradient, self.weight)
        if self.of_weight is not None:
            _add_product(self.of_weight, gradient.T, self.hidden[rows])


def _add_product(total: Tensor, a: Tensor, b: Tensor) -> None:
    if total.dtype == a.dtype:
        total.addmm_(a, b)
    else:
        total += a @ b


class _Batch:
    """The arguments of a call, with the samples along one axis so that they can be cut."""

    def __init__(
        self,
        call: Call,
        groups: Sequence[Sequence[Tensor]],
        gradients: Sequence[Sequence[Tensor | None]],
        block_rows: int | None,
    ) -> None:
        self.call, self.gradients, self.shape = call, gradients, _logits_shape(groups)
        self.count = math.prod(self.shape[:-1])
        self.block_rows = max(min(block_rows or default_block_rows(self.shape), self.count), 1)
        self.leaders = [x[0] for x in groups]
        self.dtype = working_dtype(call, self.leaders)
        self.layers = {
            index: _Layer(group, gradients[index], self.block_rows)
            for index, group in enumerate(groups)
            if len(group) > 1
        }
        self.arrays = {
            index: self._flat(x)
            for index, (name, x) in enumerate(zip(call.names, self.leaders, strict=True))
            if index not in self.layers
            and (index < call.array_count or name == means.WEIGHT)
            and (x.ndim or index in call.wrt)
        }

    def _flat(self, x: Tensor) -> Tensor:
        return x.reshape(self.count, *x.shape[len(self.shape) - 1 :])

    def _blocks(self) -> Iterator[slice]:
        # An empty batch has a block too, so that the kernel checks its parameters.
        for start in range(0, max(self.count, 1), self.block_rows):
            yield slice(start, min(start + self.block_rows, self.count))

    def _arguments(self, rows: slice, read: Collection[str]) -> list[Tensor]:
        arguments = list(self.leaders)
        for index, array in self.arrays.items():
            arguments[index] = array[rows]
        for index, layer in self.layers.items():
            is_read = self.call.names[index] in read
            arguments[index] = layer.logits(rows) if is_read else layer.unformed(rows)
        return arguments

    def _denominator(self) -> Tensor:
        read = [x.name for x in means.denominator_kernel(self.call, self.leaders).signature.arrays]
        shares = []
        for rows in self._blocks():
            with self._locating(rows):
                shares.append(means.denominators(self.call, self._arguments(rows, read[1:])))
        return torch.cat(shares).sum()

    def sweep(self, upstream: Tensor | None) -> Tensor:
        """Add to the gradients, and return the loss."""
        reduction = self.call.reduction
        wanted = [x for group in self.gradients for x in group if x is not None]
        total = self._denominator() if reduction == "mean" else None
        method, values = "value_and_grad" if wanted else "value", []
        buffers: list[Tensor] = []
        for rows in self._blocks():
            call = self.call._replace(reduction="none")
            arguments = self._arguments(rows, call.names)
            if total is not None:
                call, arguments = means.divided(call, arguments, total)
            if wanted and not buffers:
                shapes = [arguments[index] for index in call.wrt]
                buffers = [x.new_empty(x.shape, dtype=self.dtype) for x in shapes]
            parts = [x[: rows.stop - rows.start] for x in buffers]
            with self._locating(rows):
                values.append(run(call, method, arguments, out=as_out(parts) if parts else None)[0])
            for index, part in zip(call.wrt, parts, strict=False):
                if upstream is not None:
                    factor = self._flat(upstream)[rows] if upstream.ndim else upstream
                    part *= operator.aligned(factor, part)
                self._add_gradient(index, rows, part)
        value = torch.cat(values)
        if reduction == "none":
            return value.reshape(self.shape[:-1])
        value = value.sum(dtype=torch.float64)
        if total is not None:
            value /= total.sign()
            for gradient in wanted:
                gradient *= total.sign()
        return value.to(self.dtype)

    def _add_gradient(self, index: int, rows: slice, part: Tensor) -> None:
        if index in self.layers:
            self.layers[index].add_gradient(rows, part)
        elif (whole := self.gradients[index][0]) is not None:
            self._flat(whole)[rows] = part

    @contextlib.contextmanager
    def _locating(self, rows: slice) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            # On a GPU, the error is that of an earlier call.
            if not rows.start or not self.leaders[self.call.wrt[0]].is_cpu:
                raise
            raise InputError(f"in the block that starts at row {rows.start}: {error}") from None
