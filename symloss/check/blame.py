"""The message of a failed check: the input, both values, the part at fault and what to do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symloss.check.bound import Errors, certified
from symloss.check.points import Points
from symloss.emit.expressions import describe
from symloss.runtime import exact, interpret
from symloss.runtime.formats import FORMATS
from symloss.runtime.formula import Formula
from symloss.runtime.graph import Node, Type, walk
from symloss.runtime.precision import lower
from symloss.runtime.signature import COUNT

_NOUNS = {"hessian_diagonal": "Hessian's diagonal", "hessian_product": "Hessian-vector product"}
_SOURCES = {
    "definition": "the definition gives",
    "finite differences": "finite differences give",
    "closed form": "the stated closed form gives",
}


def explain_failure(
    against: str,
    output: str,
    errors: Sequence[Errors],
    points: Points,
    sample: int,
    formula: Formula,
) -> str:
    error = next(x for x in errors if x.exceeds()[sample].any())
    column = error.exceeds()[sample].argmax()
    message = (
        f"in {points.type.value} at {points.describe(sample)}, the kernel's "
        f"{_NOUNS.get(output, output)} is {error.found[sample, column]:.9g} and "
        f"{_SOURCES[against]} {error.expected[sample, column]:.9g}."
    )
    if against == "closed form":
        return f"{message} Check the closed form: it is of one sample, after dropped constants."
    culprit = _first_inaccurate(formula.outputs(output), points[[sample]])
    if culprit is None:
        return (
            f"{message} Rounding does not explain this, so the formulas differ. If the definition "
            "uses a primitive of your own, check its body and slopes."
        )
    return f"{message} The digits are lost in `{describe(culprit)}`. {_narrow(culprit)}"


def explain_undefined(formula: Formula, ordinary: Points) -> str | None:
    """Why the definition has no value at everyday inputs, if a narrower domain would mend that.

    A formula may also need its arguments in some relation, such as lower < upper. No domain can say
    that, so such points are only counted.
    """
    (values,) = certified([formula.value], ordinary)
    undefined = np.flatnonzero(np.isnan(values[:, 0]))
    # Cases may list just the values of a count that occur.
    has_counts = any(array.domain == COUNT for array in formula.signature.arrays)
    for sample in undefined[:8]:
        culprit = exact.first_undefined([formula.value], ordinary[[sample]].inputs)
        everywhere = len(undefined) == len(ordinary) >= 20
        if culprit is not None and culprit.op == "constant" and not has_counts:
            return (
                f"at {ordinary.describe(sample)} the definition has no value. "
                "If it has a Piecewise, end that with a case whose condition is True."
            )
        if culprit is not None and (everywhere or len(_inputs(culprit)) == 1):
            return (
                f"at {ordinary.describe(sample)} the definition has no value, because "
                f"`{describe(culprit)}` is undefined. {_narrow(culprit)}"
            )
    return None


def _inputs(node: Node) -> list[str]:
    return [x.data for x in walk([node]) if x.op == "input" and x.data.isidentifier()]


def _narrow(culprit: Node) -> str:
    names = " or ".join(f"`{name}`" for name in _inputs(culprit)) or "an argument"
    return (
        f"If such inputs do not occur, narrow the domain of {names}: sl.Positive, "
        "sl.Probability or Annotated[sl.Real, sl.Interval(low, high)]."
    )


def _first_inaccurate(outputs: Sequence[Node], sample: Points) -> Node | None:
    """The first operation on the way to a wrong output that is about as wrong as that."""
    nodes = [node for node in walk(outputs) if node.type is Type.REAL and node.args]
    if not nodes:
        return None
    found = interpret.evaluate(lower(nodes, sample.type).outputs, sample.inputs)
    expected = exact.evaluate(nodes, sample.inputs)
    with np.errstate(all="ignore"):
        lost = {
            node: np.fmin(abs(mine - true) / abs(true), np.inf)[
                (mine != true) & ~np.isnan(true)
            ].max(initial=0)
            for node, mine, true in zip(nodes, found, expected, strict=True)
        }
    tolerance = max(max(lost.get(node, 0) for node in outputs) / 8, 8 * FORMATS[sample.type].eps)
    if all(lost.get(node, 0) < tolerance for node in outputs):
        return None
    return next(node for node in nodes if lost[node] >= min(tolerance, 0.1))
