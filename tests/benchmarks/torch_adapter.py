"""Forward and backward through the PyTorch drop-ins, against PyTorch's own eager losses.

Run: python tests/benchmarks/torch_adapter.py
"""

import argparse
import math
import statistics
import time
import warnings

import torch
import torch.nn.functional as F

import symloss.integrations.torch as drop_ins

SMALL, LARGE = (64, 10), (100_000, 1_000_000, 10_000_000)
ROUNDS, SECONDS_PER_ROUND = 5, 0.02


def cases(size, width=100):
    """A title, a loss's name, its arrays and its keywords."""
    z, y = torch.randn(size), torch.rand(size)
    for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"):
        yield name, name, (z, y), {}
    yield "hinge_embedding_loss", "hinge_embedding_loss", (z, 2 * y.round() - 1), {}
    yield "bce", "binary_cross_entropy", (z.sigmoid(), y), {}
    yield "bce_with_logits", "binary_cross_entropy_with_logits", (z, y), {}
    rows, soft = z.view(-1, width), y.view(-1, width).softmax(1)
    weighted = {"pos_weight": torch.rand(width)}
    yield "bce_with_logits, pos_weight", "binary_cross_entropy_with_logits", (rows, soft), weighted
    for title, columns in (("short rows", 10), ("long rows", 1000 if size % 1000 == 0 else size)):
        arrays = z.view(-1, columns), torch.randint(columns, (size // columns,))
        yield f"cross_entropy, {title}", "cross_entropy", arrays, {}
        yield f"nll_loss, {title}", "nll_loss", arrays, {}
    pixels = z.view(2, 10, -1), torch.randint(10, (2, size // 20))
    yield "cross_entropy, pixels", "cross_entropy", pixels, {}
    yield "cross_entropy, probabilities", "cross_entropy", (rows, soft), {}
    signs = 2 * torch.rand(len(rows)).round() - 1
    yield "cosine_embedding_loss", "cosine_embedding_loss", (rows, soft, signs), {}
    yield "kl_div", "kl_div", (rows.log_softmax(1), soft), {"reduction": "batchmean"}
    other, counts = torch.randn(size), torch.poisson(3 * y)
    classes = torch.randint(width, (len(rows),))
    for name, arrays in {
        "soft_margin_loss": (z, other.sign()),
        "margin_ranking_loss": (z, y, other.sign()),
        "multi_margin_loss": (rows, classes),
        "multilabel_soft_margin_loss": (rows, y.round().view_as(rows)),
        "triplet_margin_loss": (rows, other.view_as(rows), rows.flip(1)),
        "gaussian_nll_loss": (z, other, y + 0.1),
        "poisson_nll_loss": (z, counts),
    }.items():
        yield name, name, arrays, {}


def stepper(function, arrays, options):
    input = arrays[0].detach().requires_grad_()

    def step():
        input.grad = None
        loss = function(input, *arrays[1:], **options)
        loss.backward()
        return loss, input.grad

    return step


def seconds(step, before):
    times, end = [], time.perf_counter() + SECONDS_PER_ROUND
    while len(times) < 2 or time.perf_counter() < end:
        before()
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(name, arrays, options):
    """The seconds of a step of symloss and of PyTorch, timed in turns."""
    steps = [stepper(getattr(module, name), arrays, options) for module in (drop_ins, F)]
    (value, gradient), (their_value, their_gradient) = (step() for step in steps)
    torch.testing.assert_close(value, their_value, rtol=1e-3, atol=1e-6)
    assert (gradient - their_gradient).norm() <= 1e-4 * their_gradient.norm()
    # As in training, a layer runs just before the loss, and leaves PyTorch's workers spinning.
    layer = torch.zeros(arrays[0].numel()).relu_
    rounds = [[seconds(step, layer) for step in steps] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


class Bare(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input):
        ctx.shape = input.shape
        return input.sum()

    @staticmethod
    def backward(ctx, upstream):
        return upstream.expand(ctx.shape)


def cost_of_a_function():
    """What a sum takes longer as an `autograd.Function` than as a built-in."""
    steps = [stepper(x, [torch.randn(SMALL)], {}) for x in (Bare.apply, torch.sum)]
    rounds = [[seconds(step, lambda: None) for step in steps] for _ in range(ROUNDS)]
    return statistics.median(bare - built_in for bare, built_in in rounds)


def main(sizes=LARGE):
    """Print PyTorch's time over ours for each loss and size, and return the large sizes' ratios."""
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    table, ratios, behind, small = {}, [], [], math.prod(SMALL)
    for size in (small, *sizes):
        for title, *case in cases(size, SMALL[1]) if size == small else cases(size):
            ours, theirs = measure(*case)
            table.setdefault(title, []).append(f"{ours * 1e6:9.0f} µs {theirs / ours:5.1f}x")
            if size == small:
                behind.append(ours - theirs)
            else:
                ratios.append(theirs / ours)
    print(f"float32, {torch.get_num_threads()} threads: our time, and our speed against PyTorch")
    print(f"{'elements':30}", *(f"{size:19,}" for size in (small, *sizes)))
    for title, cells in table.items():
        print(f"{title:30}", *cells)
    mean = statistics.geometric_mean(ratios)
    print(f"From {min(sizes):,} elements: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")
    bare = cost_of_a_function()
    print(
        f"At {SMALL[0]} x {SMALL[1]}, a bare autograd.Function adds {bare * 1e6:.0f} µs. "
        f"{sum(x > bare for x in behind)} of {len(behind)} are further behind, "
        f"by {max(behind) * 1e6:.0f} µs at most"
    )
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=LARGE, help="multiples of 1000")
    main(parser.parse_args().sizes)
