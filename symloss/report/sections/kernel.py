"""What the kernel evaluates, the rewrites that led there, and how it fared in the checks."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import sympy as sp

from symloss.accuracy.bound import ULPS
from symloss.derive import rules
from symloss.derive.derivation import Derivation
from symloss.derive.engine import Rewrite, Rewriter
from symloss.derive.intermediates import Intermediate
from symloss.derive.row_functions import LogSoftmax, LogSumExp, Shift
from symloss.derive.terms import size, terms
from symloss.ir.graph import walk
from symloss.language.pairs import reads_j
from symloss.language.primitive import Primitive
from symloss.report.analysis.forms import computable
from symloss.report.analysis.textbook import one_constant
from symloss.report.document import Block, Table, Text, listed, say
from symloss.report.sections.symbols import explained, glossary
from symloss.report.subject import Subject
from symloss.report.typeset.math import EQUALS, LOSS, Math, partial

if TYPE_CHECKING:
    from symloss.build.pipeline import Built
    from symloss.check.results import Checks, Result

# In nodes: past these, a formula teaches a reader nothing.
_MAX_PRINTED = 60
_MAX_REWRITTEN = 40
_MAX_REWRITES = 8
# In ems.
_MAX_WIDTH = 25
_OUTPUTS = {
    "value": "value",
    "gradient": "gradient",
    "hessian_diagonal": "Hessian diagonal",
    "hessian_product": "Hessian product",
}
_BOUND = Math(
    rf"{ULPS}\,\bigl(\mathrm{{eps}}\,(\lvert f\rvert + \sum_i \lvert x_i\,\partial f/\partial x_i"
    r"\rvert) + \mathrm{tiny}\bigr)",
    f"{ULPS} (eps (|f| + Σᵢ |xᵢ ∂f/∂xᵢ|) + tiny)",
    18,
)


def rewrites(subject: Subject) -> Iterator[Block]:
    show = subject.show
    chosen = [
        (x, show(x.before) + EQUALS + show(x.after)) for x in _telling_rewrites(subject.derivation)
    ]
    chosen = [
        (x, line) for x, line in chosen if line.width <= _MAX_WIDTH and "cases" not in line.tex
    ][:_MAX_REWRITES]
    if chosen:
        yield say("As written, the formulas can overflow or cancel. These rewrites mend that.")
        yield Table([["Rewrite"], ["Why"]], [[[line], [x.rule.reason]] for x, line in chosen])
        yield from glossary(subject, [side for x, _ in chosen for side in (x.before, x.after)])


def stable_forms(subject: Subject) -> Iterator[Block]:
    stable, shown = subject.derivation.stable, list(map(subject.show, subject.wrt))
    groups = {
        "value": [(LOSS, stable.value)],
        "gradient": [(partial(LOSS, x), g) for x, g in zip(shown, stable.gradient, strict=True)],
        "Hessian": [
            (partial(LOSS, x, x), h) for x, h in zip(shown, stable.hessian_diagonal, strict=True)
        ],
    }
    long = [name for name, lines in groups.items() if _is_long(lines)]
    lines = [line for name, group in groups.items() if name not in long for line in group]
    if lines:
        yield say("The kernel evaluates")
        links = {computable(x): x for x in subject.notation.links.values()}
        tidy = Rewriter([one_constant], subject.derivation.facts)
        fold = functools.partial(subject.variables.folded, only_whole=True)
        yield from explained(subject, *((y, fold(tidy(x).xreplace(links))) for y, x in lines))
    if long:
        yield say(f"The generated module has the longer formulas of the {' and the '.join(long)}.")
    if stable.mean_weight != 1:
        yield say(
            "The mean divides by the sum of ",
            subject.show(stable.mean_weight),
            " over the samples.",
        )


def _is_long(lines: list[tuple[Math, sp.Expr]]) -> bool:
    """The generator's own intermediates each stand for a formula that was too long for it."""
    nodes = {node for _, x in lines for node in sp.preorder_traversal(x) if node.args}
    return len(nodes) > _MAX_PRINTED or any(isinstance(x, Intermediate) for x in nodes)


def _telling_rewrites(derivation: Derivation) -> list[Rewrite]:
    """The first use of each rule that brings in a stable function. The rest is bookkeeping."""
    merged: list[Rewrite] = []
    for rewrite in itertools.chain(*(derivation.rewrites.get(x, ()) for x in list(_OUTPUTS)[:3])):
        if merged and merged[-1].after == rewrite.before:
            merged[-1] = replace(merged[-1], after=rewrite.after)
        elif _stabilises(rewrite):
            merged.append(rewrite)
    chosen: dict[str, Rewrite] = {}
    for rewrite in merged:
        shared = sp.Add(*(set(terms(rewrite.before)) & set(terms(rewrite.after))))
        before, after = rewrite.before - shared, rewrite.after - shared
        # A table has no room to say what a shift or a free j is.
        if any(x.has(Shift, Intermediate) or reads_j(x) for x in (before, after)):
            continue
        if before != after and max(size(before), size(after)) <= _MAX_REWRITTEN:
            chosen.setdefault(rewrite.rule.name, Rewrite(rewrite.rule, before, after))
    return list(chosen.values())


def _stabilises(rewrite: Rewrite) -> bool:
    if rewrite.rule in (*rules.TRANSLATE, *rules.cases.RULES) or rewrite.rule.kinds == (sp.Expr,):
        return False
    before, after = (
        x.atoms(Primitive, LogSoftmax, LogSumExp) for x in (rewrite.before, rewrite.after)
    )
    return bool(after - before)


def guards(built: Built) -> Iterator[Block]:
    if built.checks.grade == "fails":
        return
    formula = built.kernel.formula
    guarded = [
        label
        for name, label in _OUTPUTS.items()
        if any(node.op.is_guard for node in walk(formula.outputs[name]))
    ]
    if guarded:
        yield say(
            "Measurement found inputs at which rounding still spoils the ",
            *listed(guarded),
            ". The kernel detects such samples and computes them again in higher precision.",
        )
    else:
        yield say("Measurement found no input that needs more than the working precision.")


def checks(found: Checks) -> Iterator[Block]:
    yield say(
        "The compiled kernel was compared with each reference below. The grade is full where the "
        "error of every result is at most ",
        _BOUND,
        ", with eps the precision's rounding unit and tiny its smallest normal number. "
        "At an optimum the bound has a further term of order eps squared. At a stand-in the "
        "definition as written gave no value, and the rewritten formula was the reference.",
    )
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in found.results:
        groups.setdefault((result.against, result.output), []).append(result)
    dtypes = sorted({result.dtype for result in found.results})
    rows: list[list[Text]] = []
    for (against, output), results in groups.items():
        grades = {result.dtype: result.grade for result in results}
        fields = ("compared", "stand_ins", "unresolved")
        counts = [sum(getattr(x, field) for x in results) for field in fields]
        label = "dropped terms" if output == "dropped" else _OUTPUTS.get(output, output)
        cells = [against, label, *(grades.get(x, "") for x in dtypes)]
        rows.append([[cell] for cell in (*cells, *(f"{count:,}" for count in counts))])
    yield Table(
        [[x] for x in ("Reference", "Output", *dtypes, "Points", "Stand-ins", "Unresolved")], rows
    )
    if found.grade != "full":
        yield say(f"The overall grade is {found.grade}: {found.message}")
    elif found.whole_range:
        yield say("The bound also held at the points drawn from the whole floating-point range.")
    else:
        yield say("The grades cover inputs up to a million in size.")
