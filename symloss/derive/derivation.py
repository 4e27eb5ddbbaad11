"""The derivation of one loss: lift it into primitives, differentiate, tidy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import sympy as sp

from symloss.derive import rules
from symloss.derive.calculus import derivative, tangent
from symloss.derive.engine import Rewrite, Rewriter, Rule
from symloss.derive.facts import Facts
from symloss.derive.likelihood import NegativeLog, Step, negative_log, where_possible
from symloss.derive.rules.cases import split_on_column, split_on_labels
from symloss.derive.ties import from_one_side, without_zero_signs
from symloss.errors import DefinitionError
from symloss.language.definition import Definition, symbol_of
from symloss.language.limits import require_derivable
from symloss.language.primitive import Primitive, UserPrimitive
from symloss.runtime.formula import directions


@dataclass(frozen=True)
class Outputs:
    """One sample's value and derivatives. Derivatives have one entry per name in `wrt`."""

    value: sp.Expr
    gradient: tuple[sp.Expr, ...]
    hessian_diagonal: tuple[sp.Expr, ...]
    hessian_product: tuple[sp.Expr, ...]
    mean_weight: sp.Expr


@dataclass(frozen=True)
class Derivation:
    definition: Definition
    facts: Facts
    # From the probability to the loss. Empty for a definition that is a loss already.
    steps: tuple[Step, ...]
    # One sample's loss in SymPy's own functions, and what a likelihood dropped to get there.
    loss: sp.Expr
    dropped: sp.Expr
    # The loss in primitives, which is what gets differentiated.
    lifted: sp.Expr
    # What the kernel evaluates.
    stable: Outputs
    # The rewrites that led there, in order, under the name of the `Outputs` field they served.
    rewrites: dict[str, tuple[Rewrite, ...]]


def derive(definition: Definition) -> Derivation:
    try:
        return _derive(definition, Facts(definition))
    except DefinitionError as error:
        raise definition.error(str(error)) from None


def _derive(definition: Definition, facts: Facts) -> Derivation:
    if definition.signature.likelihood:
        textbook = negative_log(definition, facts)
    else:
        textbook = NegativeLog((), definition.expression, sp.S.Zero)
    rewrites: dict[str, tuple[Rewrite, ...]] = {}

    def run(output: str, expression: sp.Expr, *phases: Rule | tuple[Rule, ...]) -> sp.Expr:
        for phase in phases:
            if isinstance(phase, Rule):
                rewriter = Rewriter((), facts)
                expression = rewriter.once(phase, expression)
            else:
                rewriter = Rewriter(phase, facts)
                expression = rewriter(expression)
            rewrites[output] = (*rewrites.get(output, ()), *rewriter.rewrites)
        return expression

    def tidy(output: str, expression: sp.Expr) -> sp.Expr:
        return run(output, expression, split_on_column, rules.TIDY)

    loss = where_possible(textbook, facts)
    lifted = run("value", loss, split_on_labels, rules.LIFT)
    value = tidy("value", lifted)
    raw = _differentiate(facts, definition, lifted, tidy)
    finished = {
        name: tuple(run(name, part, rules.FINISH) for part in parts) for name, parts in raw.items()
    }
    stable = Outputs(
        value=run("value", value, rules.FINISH),
        mean_weight=translated(definition.mean_weight, facts),
        **finished,
    )
    return Derivation(
        definition, facts, textbook.steps, textbook.loss, textbook.dropped, lifted, stable, rewrites
    )


def as_written(derivation: Derivation) -> Outputs:
    """The definition and its derivatives without one stabilising rewrite: the checks' reference."""
    definition, facts = derivation.definition, derivation.facts
    loss = definition.expression
    if definition.signature.likelihood:
        loss = -sp.log(loss, evaluate=False) - derivation.dropped
    value = translated(loss, facts)

    try:
        derivatives = _differentiate(
            facts, definition, value, lambda output, expression: expression
        )
    except DefinitionError as error:
        raise definition.error(str(error)) from None
    return Outputs(value=value, mean_weight=derivation.stable.mean_weight, **derivatives)


def translated(expression: sp.Expr, facts: Facts) -> sp.Expr:
    """A user's formula in the kernel's functions, with the user's own primitives written out."""
    while expression.has(UserPrimitive):
        expression = expression.replace(
            lambda x: isinstance(x, UserPrimitive), Primitive.written_out
        )
    return Rewriter(rules.TRANSLATE, facts)(expression)


def direction_symbols(definition: Definition) -> tuple[sp.Symbol, ...]:
    """The parts of the Hessian-vector product's vector, one per differentiated argument."""
    return tuple(map(symbol_of, directions(definition.signature)))


def _differentiate(
    facts: Facts, definition: Definition, value: sp.Expr, tidy: Callable[[str, sp.Expr], sp.Expr]
) -> dict[str, tuple[sp.Expr, ...]]:
    wrt = definition.wrt
    vector = dict(zip(wrt, direction_symbols(definition), strict=True))
    require_derivable(value, wrt)
    value = from_one_side(value, facts)
    gradient = tuple(tidy("gradient", derivative(value, x)) for x in wrt)
    require_derivable(sp.Add(*gradient, evaluate=False), wrt)
    diagonal = tuple(
        tidy("hessian_diagonal", without_zero_signs(derivative(g, x)))
        for g, x in zip(gradient, wrt, strict=True)
    )
    if definition.signature.has_rows:
        product = tuple(
            tidy("hessian_product", without_zero_signs(tangent(g, vector))) for g in gradient
        )
    else:
        # Entry by entry, so that each is tidied on its own and mirrored entries are shared.
        entries = {(i, i): entry for i, entry in enumerate(diagonal)}
        for i, g in enumerate(gradient):
            for j in range(i + 1, len(wrt)):
                entries[i, j] = entries[j, i] = tidy("hessian_product", derivative(g, wrt[j]))
        product = tuple(
            sp.Add(*(entries[i, j] * vector[x] for j, x in enumerate(wrt))) for i in range(len(wrt))
        )
    return {"gradient": gradient, "hessian_diagonal": diagonal, "hessian_product": product}
