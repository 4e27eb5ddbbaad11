"""Times the losses with a second index or a learned vector, beside the same in PyTorch.

python tests/benchmarks/pairs.py
"""

import timeit

import numpy as np
import torch
import torch.nn.functional as F

import symloss_kernels

PAIRS = 4_000_000


def gaps(x):
    """x[j] - x[i], by (i, j)."""
    return x[..., None, :] - x[..., :, None]


def ranks(key):
    return 1 + torch.sort(key, descending=True, stable=True).indices.argsort()


def log_sum_where(score, chosen):
    return torch.where(chosen, score[..., None, :], -torch.inf).logsumexp(-1)


def ranknet(score, grade):
    return (F.softplus(gaps(score), threshold=40) * (gaps(grade) < 0)).sum((-1, -2)).mean()


def lambdarank(score, grade):
    gain = 2**grade - 1
    best = (gain / torch.log2(1 + ranks(grade).to(gain))).sum(-1)[..., None, None]
    change = -gaps(gain) * gaps(1 / torch.log2(1 + ranks(score).to(gain))).abs() / best
    return torch.where(gaps(grade) < 0, change * F.softplus(gaps(score)), 0).sum((-1, -2)).mean()


def list_mle(score, grade):
    return (log_sum_where(score, gaps(ranks(grade)) >= 0) - score).sum(-1).mean()


def cox_breslow(score, time, event):
    return (event * (log_sum_where(score, gaps(time) >= 0) - score)).sum()


def cox(score, time, event):
    tied = (gaps(time) == 0) * event[..., None, :]
    gone = tied.tril(-1).sum(-1) / tied.sum(-1).clamp(min=1)
    shares = (gaps(time) >= 0).to(gone) - gone[..., None] * tied * event[..., None]
    return (event * ((shares * score.exp()[..., None, :]).sum(-1).log() - score)).sum()


def ordered_logit(score, level, cuts):
    below = F.pad(F.pad(torch.sigmoid(cuts - score[:, None]), (1, 0)), (0, 1), value=1)
    return -below.diff().gather(1, level.long()[:, None]).log().mean()


FORMULAS = {x.__name__: x for x in (ranknet, lambdarank, list_mle, cox_breslow, cox, ordered_logit)}


def draw(name, rows, columns, dtype):
    rng, shape = np.random.default_rng(columns), (rows, columns)
    if name == "ordered_logit":
        arrays = rng.normal(size=rows), rng.integers(columns + 1, size=rows), np.arange(columns) / 2
    elif name.startswith("cox"):
        time = rng.integers(max(columns // 4, 2), size=shape)
        arrays = rng.normal(size=shape), time, rng.random(shape) < 0.7
    else:
        arrays = rng.normal(size=shape), rng.integers(5, size=shape)
    return [x.astype(dtype) for x in arrays]


def in_torch(formula, arrays):
    score, *data = map(torch.tensor, arrays)
    value = formula(score.requires_grad_(), *data)
    return value, *torch.autograd.grad(value, score)


def seconds(call):
    call()
    return min(timeit.repeat(call, number=1, repeat=7))


def main():
    print("value and gradient, ms: symloss, torch.compile")
    for dtype in (np.float32, np.float64):
        for columns in (20, 100, 1000):
            torch.compiler.reset()
            arrays = draw("ranknet", PAIRS // columns**2, columns, dtype)
            compiled = torch.compile(ranknet, dynamic=False)
            ours = seconds(lambda x=arrays: symloss_kernels.ranknet.value_and_grad(*x))
            theirs = seconds(lambda x=arrays, f=compiled: in_torch(f, x))
            cell = f"ranknet {dtype.__name__} lists of {columns}"
            print(f"{cell:32}{ours * 1e3:8.2f}{theirs * 1e3:8.2f}{theirs / ours:6.1f}x")
    for name in ("cox_breslow", "cox"):
        for columns in (10**5, 10**6):
            kernel, arrays = getattr(symloss_kernels, name), draw(name, 1, columns, np.float64)
            ours = seconds(lambda x=arrays, f=kernel: f.value_and_grad(*x))
            print(f"{f'{name} float64 {columns:,}':32}{ours * 1e3:8.2f}")


if __name__ == "__main__":
    main()
