"""Losses over pairs, ranks, running sums and groups, each beside the same in PyTorch.

They are model-written, after the language was designed. A reference takes one row.
"""

import sympy as sp
import torch
import torch.nn.functional as F

import symloss as sl

Scores, Flags = sl.Vector[sl.Real], sl.Vector[sl.Binary]
REFERENCES = {}


def beside(reference, **options):
    def define(function):
        loss = sl.loss(function, **options)
        REFERENCES[function.__name__] = loss, reference
        return loss

    return define


def gaps(x):
    """x[j] - x[i], by (i, j)."""
    return x[None, :] - x[:, None]


def descending(x):
    return torch.sort(x, descending=True, stable=True).indices


def rank_of(key):
    j, i = sl.Index(), sl.position(key)
    other = sl.pick(key, j)
    return 1 + sl.sum(1, over=j, where=(other > key) | (sp.Eq(other, key) & (i[j] < i)))


@beside(lambda s, y: ((1 + gaps(s)).clamp(min=0) * (gaps(y) < 0)).sum())
def pairwise_hinge(score: Scores, grade: Scores):
    j = sl.Index()
    return sl.sum(sl.sum(sp.Max(0, 1 - score + score[j]), over=j, where=grade[j] < grade))


@beside(lambda s, y: (gaps(s).exp() * (gaps(y) < 0)).sum())
def rankboost(score: Scores, grade: Scores):
    j = sl.Index()
    return sl.sum(sl.sum(sp.exp(score[j] - score), over=j, where=grade[j] < grade))


@beside(lambda s, y: ((1 + gaps(s)) ** 2 * (gaps(y) < 0)).sum() / (1 + (gaps(y) < 0).sum()))
def squared_auc(score: Scores, positive: Flags):
    j = sl.Index()
    pair = sp.Eq(positive, 1) & sp.Eq(positive[j], 0)
    pairs = sl.sum(sl.sum(1, over=j, where=pair))
    return sl.sum(sl.sum((1 - (score - score[j])) ** 2, over=j, where=pair)) / (1 + pairs)


@beside(lambda s, y: -((2**y - 1) / torch.log2(1.5 + torch.sigmoid(10 * gaps(s)).sum(1))).sum())
def approx_dcg(score: Scores, grade: sl.Vector[sl.Count]):
    j, i = sl.Index(), sl.position(score)
    rank = 1 + sl.sum(sl.sigmoid(10 * (score[j] - score)), over=j, where=sp.Ne(i[j], i))
    return -sl.sum((2**grade - 1) / sp.log(1 + rank, 2))


def _smooth_ap(s, y):
    above = torch.sigmoid(gaps(s) / 0.1) * (1 - torch.eye(len(s)))
    return 1 - (y * (1 + above @ y) / (1 + above.sum(1))).sum() / (y.sum() + 1e-6)


@beside(_smooth_ap)
def smooth_ap(score: Scores, relevant: Flags, *, tau: sl.Positive = 0.1):
    j, i = sl.Index(), sl.position(score)
    above, other = sl.sigmoid((score[j] - score) / tau), sp.Ne(i[j], i)
    precision = (1 + sl.sum(above * relevant[j], over=j, where=other)) / (
        1 + sl.sum(above, over=j, where=other)
    )
    return 1 - sl.sum(relevant * precision) / (sl.sum(relevant) + 1e-6)


@beside(lambda z, p: ((z.softmax(0).cumsum(0) - p.cumsum(0)) ** 2).sum())
def ranked_probability(logits: Scores, target: sl.Vector[sl.Probability]):
    return sl.sum((sl.cumsum(sl.softmax(logits)) - sl.cumsum(target)) ** 2)


@beside(lambda p, q: (p - q).cumsum(0).abs().sum())
def wasserstein(p: Scores, q: Scores):
    return sl.sum(abs(sl.cumsum(p - q)))


@beside(lambda x, y: (x - y).abs().mean() - gaps(x).abs().mean() / 2)
def ensemble_crps(members: Scores, y: sl.Real):
    j = sl.Index()
    spread = sl.sum(sl.sum(abs(members[j] - members), over=j)) / sl.size(members) ** 2
    return sl.mean(abs(members - y)) - spread / 2


def _lovasz(s, y):
    errors = 1 - s * (2 * y - 1)
    order = descending(errors)
    hits = y[order]
    jaccard = 1 - (hits.sum() - hits.cumsum(0)) / (hits.sum() + (1 - hits).cumsum(0))
    return errors[order].clamp(min=0) @ jaccard.diff(prepend=jaccard.new_zeros(1))


@beside(_lovasz)
def lovasz_hinge(logit: Scores, mask: Flags):
    j, i = sl.Index(), sl.position(logit)
    error = 1 - logit * (2 * mask - 1)
    other = sl.pick(error, j)
    earlier = (other > error) | (sp.Eq(other, error) & (i[j] < i))
    count = sl.sum(1, over=j, where=earlier)
    misses = sl.sum(1 - mask[j], over=j, where=earlier)
    before = count / sp.Max(sl.sum(mask) + misses, 1)
    after = (count + 1) / (sl.sum(mask) + misses + 1 - mask)
    return sl.sum(sp.Max(error, 0) * (after - before))


@beside(lambda x, y: ((x - y) ** 2)[descending((x - y) ** 2)[:3]].sum() / 3)
def top_k_errors(prediction: Scores, target: Scores):
    error = (prediction - target) ** 2
    return sl.sum(error, where=rank_of(error) <= 3) / 3


@beside(lambda s, y: (1 + (gaps(s).exp() * (gaps(y) < 0)).sum()).log())
def log_sum_exp_pairwise(score: Scores, label: Flags):
    j, k = sl.Index(), sl.Index()
    pair = sp.Eq(label[j], 1) & sp.Eq(label[k], 0)
    return sp.log(1 + sl.sum(sl.sum(sp.exp(score[k] - score[j]), over=k, where=pair), over=j))


@beside(lambda s, t, e: (e[:, None] * (gaps(t) > 0) * torch.sigmoid(gaps(s))).sum())
def smooth_discordance(risk: Scores, time: sl.Vector[sl.NonNegative], event: Flags):
    j = sl.Index()
    return sl.sum(event * sl.sum(sl.sigmoid(risk[j] - risk), over=j, where=time[j] > time))


def _delayed_entry(s, start, stop, e):
    at_risk = (start[None, :] < (start + stop)[:, None] + 1) & (gaps(start + stop) >= 0)
    return -(e * (s - (s.exp()[None, :] * at_risk).sum(1).log())).sum()


@beside(_delayed_entry)
def cox_with_delayed_entry(
    score: Scores, entry: sl.Vector[sl.NonNegative], stay: sl.Vector[sl.NonNegative], event: Flags
):
    j, end = sl.Index(), entry + stay
    at_risk = (entry[j] < end + 1) & (sl.pick(end, j) >= end)
    return -sl.sum(event * (score - sl.logsumexp(score[j], over=j, where=at_risk)))


@beside(lambda s, c, y: -(y * (s - (s.exp()[None, :] * (gaps(c) == 0)).sum(1).log())).sum())
def conditional_logit(utility: Scores, case: sl.Vector[sl.Count], chosen: Flags):
    j = sl.Index()
    total = sl.sum(sp.exp(utility[j]), over=j, where=sp.Eq(case[j], case))
    return -sl.sum(chosen * sp.log(sp.exp(utility) / total))


def _between_groups(x, y, g):
    same = (gaps(g) == 0).double()
    return ((same @ (x - y) / same.sum(1)) ** 2).mean()


@beside(_between_groups)
def group_bias(prediction: Scores, target: Scores, group: sl.Vector[sl.Count]):
    j = sl.Index()
    bias = sl.mean(prediction[j] - target[j], over=j, where=sp.Eq(group[j], group))
    return sl.mean(bias**2)


def _mmd(x, y):
    def kernel(a, b):
        return torch.exp(-((a[:, None] - b[None, :]) ** 2) / 2).mean()

    return kernel(x, x) - 2 * kernel(x, y) + kernel(y, y)


@beside(_mmd)
def maximum_mean_discrepancy(x: Scores, y: Scores, *, width: sl.Positive = 1.0):
    j = sl.Index()

    def kernel(a, b):
        return sp.exp(-((a - b) ** 2) / (2 * width**2))

    pairs = kernel(x, x[j]) - 2 * kernel(x, y[j]) + kernel(y, y[j])
    return sl.sum(sl.sum(pairs, over=j)) / sl.size(x) ** 2


@beside(lambda x, y: ((x - y) ** 2).sum() + 0.5 * x.diff().abs().sum())
def total_variation(signal: Scores, noisy: Scores, *, strength: sl.NonNegative = 0.5):
    j, i = sl.Index(), sl.position(signal)
    jumps = sl.sum(abs(signal[j] - signal), over=j, where=sp.Eq(i[j], i + 1))
    return sl.sum((signal - noisy) ** 2 + strength * jumps)


def _hardest_negative(s, y):
    others = torch.where(gaps(y) < 0, s[None, :], -torch.inf).amax(1)
    return F.softplus(others - s).sum()


@beside(_hardest_negative)
def hardest_negative(score: Scores, grade: Scores):
    j = sl.Index()
    return sl.sum(sl.softplus(sl.max(score[j], over=j, where=grade[j] < grade) - score))


@beside(lambda z, y: ((1 - torch.sigmoid(z)).cumprod(0) - y).square().mean())
def survival_brier(hazard_logit: Scores, alive: Flags):
    j, i = sl.Index(), sl.position(alive)
    survival = sl.prod(1 - sl.sigmoid(hazard_logit[j]), over=j, where=i[j] <= i)
    return sl.mean((survival - alive) ** 2)


def _drawdown(r):
    wealth = r.cumsum(0)
    later = torch.ones(len(r), len(r)).tril().bool()
    return (torch.where(later, wealth[None, :], -torch.inf).amax(1) - wealth).square().mean()


@beside(_drawdown)
def ulcer_index(returns: Scores):
    j, i, wealth = sl.Index(), sl.position(returns), sl.cumsum(returns)
    peak = sl.max(sl.pick(wealth, j), over=j, where=i[j] <= i)
    return sl.mean((peak - wealth) ** 2)
