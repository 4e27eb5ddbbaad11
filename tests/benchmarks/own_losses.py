"""Users' own losses through the PyTorch adapter, against the same formula in PyTorch.

    python tests/benchmarks/own_losses.py [--unseen] [--sizes N ...] [loss ...]

A step is forward and backward in float32. PyTorch gets the loss as the definition has it, after a
likelihood's logarithm, and runs it eagerly and under `torch.compile`; the faster counts.
"""

import argparse
import functools
import operator
import runpy
import statistics
import warnings
from pathlib import Path

import numpy as np
import sympy as sp
import timing
import torch
import walks

from symloss.derive import primitives
from symloss.integrations.torch import as_function
from symloss.language.rows import K, OneHot, Pick, RowSum

COLUMNS = 100


def _extreme(of_tensors, bound):
    def extreme(*args):
        tensors = [x for x in args if not isinstance(x, int | float)]
        result = functools.reduce(of_tensors, tensors)
        for number in (x for x in args if isinstance(x, int | float)):
            result = result.clamp(**{bound: number})
        return result

    return extreme


def _cases(*pairs):
    *pairs, (result, _) = pairs
    for value, condition in reversed(pairs):
        result = torch.where(condition, value, result)
    return result


def _power(base, exponent):
    is_root = isinstance(exponent, float) and abs(exponent) == 0.5
    return torch.sqrt(base) ** int(2 * exponent) if is_root else base**exponent


def _all(combine):
    return lambda *args: functools.reduce(combine, args)


NATIVE = ("exp", "log", "erf", "erfc", "sin", "cos", "tanh", "atan", "atanh", "asinh", "cosh")
IN_TORCH = {getattr(sp, name): getattr(torch, name) for name in NATIVE} | {
    sp.Add: _all(operator.add),
    sp.Mul: _all(operator.mul),
    sp.And: _all(operator.and_),
    sp.Or: _all(operator.or_),
    sp.Pow: _power,
    sp.Abs: torch.abs,
    sp.Max: _extreme(torch.maximum, "min"),
    sp.Min: _extreme(torch.minimum, "max"),
    sp.Piecewise: _cases,
    sp.functions.elementary.piecewise.ExprCondPair: lambda *pair: pair,
    sp.Lt: operator.lt,
    sp.Le: operator.le,
    sp.Gt: operator.gt,
    sp.Ge: operator.ge,
    sp.Eq: operator.eq,
    sp.Ne: operator.ne,
    sp.loggamma: torch.lgamma,
    primitives.loggamma: torch.lgamma,
    sp.gamma: lambda x: torch.lgamma(x).exp(),
    sp.factorial: lambda x: torch.lgamma(x + 1).exp(),
    RowSum: lambda row: row.sum(-1, keepdim=True),
    Pick: lambda row, label: row.gather(-1, label),
}


def in_torch(loss, columns):
    """The mean loss as a function of the arrays, with the parameters at their defaults."""
    signature, symbols = loss.signature, loss.definition.symbols
    fixed = {
        symbols[x.name]: sp.Float(x.default) for x in signature.parameters if x.name in symbols
    }
    formula = loss.derivation.loss.xreplace(fixed | {K: sp.Integer(columns)})

    def function(arrays):
        known = {
            symbols[x.name]: arrays[i] if x.vector or not signature.has_rows else arrays[i][:, None]
            for i, x in enumerate(signature.arrays)
        }

        def value(node):
            if node is sp.true or (isinstance(node, sp.Expr) and node.is_number):
                return int(bool(node)) if node is sp.true else _number(node)
            if isinstance(node, OneHot):
                return (value(node.args[0]) == torch.arange(columns)).float()
            if node not in known:
                known[node] = IN_TORCH[type(node)](*map(value, node.args))
            return known[node]

        return value(formula).mean()

    return torch.fx.symbolic_trace(function).forward


def _number(node):
    return int(node) if float(node).is_integer() else float(node)


def ordinary(name, loss, columns, elements):
    """Within the support, since nobody trains on an infinite loss."""
    arrays = next(walks.walk(name, np.float32, elements, columns)).arrays
    inside = np.flatnonzero(np.isfinite(loss(*arrays, reduction="none")))
    return [x[np.resize(inside, len(x))] for x in arrays]


def real_cases():
    for name, loss in walks.real_losses().items():
        columns = COLUMNS if loss.signature.has_rows else 1
        yield name, loss, functools.partial(ordinary, name, loss, columns)


def unseen_cases():
    """The small draws of their tests, repeated."""
    tests = runpy.run_path(str(Path(__file__).parents[1] / "losses" / "test_unseen.py"))

    def draw(name, elements):
        rng, drawn = np.random.default_rng(0), {}
        for argument, values in tests["CASES"][name][1].items():
            drawn[argument] = values(rng, drawn) if callable(values) else values
        arrays = [np.asarray(drawn[x.name]) for x in tests["LOSSES"][name].signature.arrays]
        order = rng.integers(len(arrays[0]), size=elements // max(x[0].size for x in arrays))
        kinds = zip(arrays, tests["LOSSES"][name].signature.arrays, strict=True)
        return [x[order].astype(int if a.domain == walks.LABEL else np.float32) for x, a in kinds]

    for name, loss in tests["LOSSES"].items():
        yield name, loss, functools.partial(draw, name)


def steps(loss, arrays, compiles=True):
    """By contestant, a function that gives the value and the gradients."""
    declared = loss.signature.arrays
    tensors = [
        torch.tensor(x, requires_grad=a.name in loss.signature.wrt)
        for x, a in zip(arrays, declared, strict=True)
    ]
    wrt, ours = [x for x in tensors if x.requires_grad], as_function(loss)
    eager = in_torch(loss, max(x[0].size for x in arrays))
    functions = {"symloss": lambda x: ours(*x, reduction="mean"), "eager": eager}
    if compiles:
        torch.compiler.reset()
        functions["compile"] = torch.compile(eager, dynamic=False)

    def step(function):
        value = function(tensors)
        return value, *torch.autograd.grad(value, wrt)

    return {name: functools.partial(step, function) for name, function in functions.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", nargs="*")
    parser.add_argument("--unseen", action="store_true", help="those of literature_3.py")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    options, ratios = parser.parse_args(), []
    warnings.simplefilter("ignore")
    print(f"{'microseconds':28}{'elements':>10}{'symloss':>10}{'eager':>10}{'compile':>10}")
    for name, loss, draw in unseen_cases() if options.unseen else real_cases():
        for size in options.sizes if name in (options.losses or [name]) else ():
            calls = steps(loss, draw(size))
            (mine, *_), (theirs, *_), _ = (call() for call in calls.values())
            # The formula as typed may overflow or lose its digits.
            note = "" if torch.isclose(mine, theirs, 1e-2) else f"  PyTorch gives {theirs:.3g}"
            ours, *others = times = timing.race(calls).values()
            ratios.append(min(others) / ours)
            cells = "".join(f"{x * 1e6:10.0f}" for x in times)
            print(f"{name:28}{size:10,}{cells}{ratios[-1]:7.1f}x{note}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
