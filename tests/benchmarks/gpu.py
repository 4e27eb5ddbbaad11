"""Forward and backward on a GPU, against PyTorch eager and torch.compile.

Run: python tests/benchmarks/gpu.py
"""

import argparse
import statistics
import time

import torch
import torch.nn.functional as F

import symloss.integrations.torch as drop_ins
import symloss_kernels

ROUNDS, STEPS = 5, 40
MEBIBYTE = 2**20


def focal(logit, label):
    """For labels 0 and 1 and gamma 2, in its cheapest stable form."""
    margin = logit * (2 * label - 1)
    return (torch.sigmoid(-margin).square() * F.softplus(-margin)).mean()


def cases(size, dtype):
    """A title, our loss, PyTorch's, and the arrays, of which the differentiated require grad."""

    def normal(*shape):
        return torch.randn(shape, device="cuda", dtype=dtype).mul_(3).requires_grad_()

    def whole(stop, count):
        return torch.randint(stop, (count,), device="cuda")

    def drop_in(name):
        return getattr(drop_ins, name), getattr(F, name)

    binary = normal(size), whole(2, size).to(dtype)
    yield "bce_with_logits", *drop_in("binary_cross_entropy_with_logits"), binary
    yield "focal", drop_ins.as_function(symloss_kernels.focal), focal, binary
    rows = max(size // 512, 1)
    pairs = normal(rows, 512), normal(rows, 512), 2 * whole(2, rows) - 1
    yield "cosine, D = 512", *drop_in("cosine_embedding_loss"), pairs
    for columns in (10, 1000, 131_072):
        if rows := size // columns:
            arrays = normal(rows, columns), whole(columns, rows)
            yield f"cross_entropy, K = {columns:,}", *drop_in("cross_entropy"), arrays


def stepper(function, arrays):
    differentiated = [x for x in arrays if x.requires_grad]

    def step():
        loss = function(*arrays)
        return loss.detach(), *torch.autograd.grad(loss, differentiated)

    return step


def seconds(steps, count=STEPS):
    """For each, the median time of a step on the wall clock. Rounds take turns."""
    times = [[] for _ in steps]
    for _ in range(ROUNDS):
        for step, own in zip(steps, times, strict=True):
            step()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(count):
                step()
            torch.cuda.synchronize()
            own.append((time.perf_counter() - start) / count)
    return [statistics.median(own) for own in times]


def peak_bytes(step):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def require_agreement(title, step, theirs, arrays):
    wide = [x.detach().double().requires_grad_() if x.requires_grad else x for x in arrays]
    wide = [x.double() if x.is_floating_point() else x for x in wide]
    for found, expected in zip(step(), stepper(theirs, wide)(), strict=True):
        error = (found - expected).norm() / expected.norm()
        if not error < 4 * torch.finfo(found.dtype).eps:
            raise SystemExit(f"{title} is off by {error:.1e} from PyTorch in float64")


def copy_bandwidth():
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / seconds([lambda: target.copy_(source)])[0]


def row(title, ours, theirs, arrays, bandwidth):
    torch.compiler.reset()
    compiled = torch.compile(lambda *arrays: theirs(*arrays), dynamic=False)
    steps = [stepper(function, arrays) for function in (ours, theirs, compiled)]
    require_agreement(title, steps[0], theirs, arrays)
    own, *peers = seconds(steps)
    gradient = sum(x.nbytes for x in arrays if x.requires_grad)
    floor = (gradient + sum(x.nbytes for x in arrays)) / bandwidth
    extra = (f"{(peak_bytes(step) - gradient) / MEBIBYTE:,.1f}" for step in steps)
    ratios = (f"{peer / own:.2f}" for peer in peers)
    return title, f"{own * 1e6:,.0f}", *ratios, f"{floor / own:.0%}", " / ".join(extra)


def lazy_logits(rows=8192, classes=128_000, features=2048):
    """In bfloat16, against the plain form under torch.compile."""
    shapes = (rows, features), (classes, features)
    arrays = [torch.randn(x, device="cuda", dtype=torch.bfloat16).div_(7) for x in shapes]
    arrays = *(x.requires_grad_() for x in arrays), torch.randint(classes, (rows,), device="cuda")

    def plain(hidden, weight, labels):
        return F.cross_entropy(F.linear(hidden, weight), labels)

    forms = {"LazyLogits": drop_ins.linear_cross_entropy, "eager": plain}
    forms["torch.compile"] = torch.compile(plain, dynamic=False)
    steps = [stepper(function, arrays) for function in forms.values()]
    print(f"\n{rows:,} x {classes:,} bfloat16 logits from {features:,} features\n")
    for name, step, time_taken in zip(forms, steps, seconds(steps, 4), strict=True):
        extra = peak_bytes(step) - sum(x.nbytes for x in arrays[:2])
        print(f"{name:14}{time_taken * 1e3:7.1f} ms {extra / MEBIBYTE:7,.0f} MiB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2**28, 2**14])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    arguments = parser.parse_args()
    torch.manual_seed(0)
    bandwidth = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"A copy moves {bandwidth / 1e9:,.0f} GB/s, read and written.")
    for size in arguments.sizes:
        for dtype in arguments.dtypes:
            print(f"\n{size:,} elements of {dtype}\n")
            print("| loss | µs | vs eager | vs compile | of a copy | MiB beyond the gradient |")
            print("|---|--:|--:|--:|--:|--:|")
            for case in cases(size, getattr(torch, dtype)):
                print("|", " | ".join(row(*case, bandwidth)), "|", flush=True)
    print("\nMemory is that of symloss / eager / torch.compile.")
    lazy_logits()


if __name__ == "__main__":
    main()
