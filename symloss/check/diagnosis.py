"""The message of a failed check: the input, both values, the part at fault and what to do."""

from collections.abc import Sequence

import numpy as np

from symloss import interpret
from symloss.accuracy.bound import Errors, certified
from symloss.accuracy.points import Points
from symloss.check.references import Reference, References
from symloss.emit.expressions import describe
from symloss.interpret import exact
from symloss.ir import ops
from symloss.ir.float_types import FORMATS
from symloss.ir.formula import Formula
from symloss.ir.graph import Node, Type, walk
from symloss.ir.guarding import unguarded
from symloss.ir.signature import COUNT
from symloss.language.primitive import UserPrimitive
from symloss.passes.precision import lower

BUG = "The definition is not at fault: this is a bug in symloss, so please report it."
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
    culprit = _first_inaccurate(unguarded(formula.outputs[output]), points[[sample]])
    if culprit is None:
        return f"{message} Rounding does not explain this. {BUG}"
    return f"{message} The digits are lost in `{describe(culprit)}`. {_narrow(culprit)}"


def explain_difference(
    output: str, references: References, points: Points, reference: Reference, sample: int
) -> str:
    true, mine = (np.hstack(x[output])[sample] for x in (reference.expected, reference.rewritten))
    with np.errstate(all="ignore"):
        column = np.nan_to_num(abs(true - mine) / np.fmin(abs(true), abs(mine))).argmax()
    calls = references.derivation.definition.expression.atoms(UserPrimitive)
    names = " or ".join(sorted({f"`{type(call).__name__}`" for call in calls}))
    return (
        f"at {points.describe(sample)}, the derived {_NOUNS.get(output, output)} is "
        f"{mine[column]:.9g} in exact arithmetic, and the definition gives {true[column]:.9g}. "
    ) + (f"The primitive {names} is at fault: check its body and slopes." if names else BUG)


def explain_undefined(references: References, ordinary: Points) -> str | None:
    """Why the definition has no value at typical inputs, if a narrower domain would mend that.

    A formula may also need its arguments in some relation, such as lower < upper. No domain can say
    that, so such points are only counted.
    """
    value = references.written_value
    (values,) = certified([value], ordinary)
    undefined = np.flatnonzero(np.isnan(values[:, 0]))
    # Cases may list just the values of a count that occur.
    has_counts = any(array.domain == COUNT for array in references.signature.arrays)
    for sample in undefined[:8]:
        culprit = exact.first_undefined([value], ordinary[[sample]].inputs)
        everywhere = len(undefined) == len(ordinary) >= 20
        if culprit is not None and culprit.op is ops.CONSTANT and not has_counts:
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
    return [x.data for x in walk([node]) if x.op is ops.INPUT and x.data.isidentifier()]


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
