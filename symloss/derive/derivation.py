"""The derivation of one loss: lift it into primitives, differentiate, tidy."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import sympy as sp

from symloss.derive import rules, singularities
from symloss.derive.asymptotics import for_large_size
from symloss.derive.calculus import derivative, tangent
from symloss.derive.engine import Rewrite, Rewriter, Rule
from symloss.derive.facts import Facts
from symloss.derive.intermediates import Intermediates
from symloss.derive.likelihood import NegativeLog, Step, negative_log, where_possible
from symloss.derive.rules.cases import split_on_column, split_on_labels
from symloss.derive.support import support
from symloss.derive.ties import from_one_side, without_zero_signs
from symloss.errors import DefinitionError
from symloss.ir.formula import directions
from symloss.language.definition import Definition, symbol_of
from symloss.language.limits import MAX_SIZE, derivative_size, measure, require_derivable
from symloss.language.primitive import Primitive, UserPrimitive

# Larger derivatives go through intermediates. Rewrites cannot see into those, so small ones do not.
_LARGEST_WRITTEN_OUT = 800


@dataclass(frozen=True)
class Outputs:
    """One sample's value and derivatives. Derivatives have one entry per name in `wrt`."""

    value: sp.Expr
    gradient: tuple[sp.Expr, ...]
    hessian_diagonal: tuple[sp.Expr, ...]
    hessian_product: tuple[sp.Expr, ...]
    mean_weight: sp.Expr
    # Where this fails the loss has no value, and all the outputs are NaN.
    defined: sp.Basic = sp.true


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
    # Equal to `stable` on paper, and accurate where a size or a precision runs to infinity.
    asymptotic: Outputs | None = None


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

    def lift(expression: sp.Expr) -> sp.Expr:
        if measure(expression)[0] > MAX_SIZE:
            intermediates = Intermediates(facts, lambda x: run("value", x, rules.LIFT))
            expression = intermediates.of_repeats(expression)
        return run("value", expression, split_on_labels, rules.LIFT)

    loss = run("value", where_possible(textbook, facts), *singularities.RULES)
    lifted = lift(loss)
    if (expanded := singularities.with_series(loss, lifted, facts)) != loss:
        lifted = lift(expanded)

    def outputs(lifted: sp.Expr) -> Outputs:
        value = tidy("value", lifted)
        raw = _differentiate(facts, definition, lifted, tidy)
        return Outputs(
            value=run("value", value, rules.FINISH),
            mean_weight=translated(definition.mean_weight, facts),
            defined=support(value, facts) & support(translated(textbook.dropped, facts), facts),
            **{
                name: tuple(run(name, x, rules.FINISH) for x in parts)
                for name, parts in raw.items()
            },
        )

    stable, shown = outputs(lifted), dict(rewrites)
    for_large = for_large_size(lifted, facts)
    asymptotic = None if for_large is None else replace(outputs(for_large), defined=stable.defined)
    return Derivation(
        definition,
        facts,
        textbook.steps,
        textbook.loss,
        textbook.dropped,
        lifted,
        stable,
        shown,
        asymptotic,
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
    intermediates = Intermediates(facts, functools.partial(tidy, "gradient"))

    @functools.cache
    def first_derivatives(expression: sp.Expr) -> tuple[sp.Expr, ...]:
        if derivative_size(expression, wrt) > _LARGEST_WRITTEN_OUT:
            expression = intermediates.of_parts(expression)
        require_derivable(expression, wrt)
        return tuple(tidy("gradient", derivative(expression, x)) for x in wrt)

    gradient, sided = (first_derivatives(from_one_side(value, facts, order)) for order in (1, 2))
    require_derivable(sp.Add(*sided, evaluate=False), wrt)
    diagonal = tuple(
        tidy("hessian_diagonal", without_zero_signs(derivative(g, x)))
        for g, x in zip(sided, wrt, strict=True)
    )
    if definition.signature.has_rows:
        product = tuple(
            tidy("hessian_product", without_zero_signs(tangent(g, vector))) for g in sided
        )
    else:
        # Entry by entry, so that each is tidied on its own and mirrored entries are shared.
        entries = {(i, i): entry for i, entry in enumerate(diagonal)}
        for i, g in enumerate(sided):
            for j in range(i + 1, len(wrt)):
                entries[i, j] = entries[j, i] = tidy("hessian_product", derivative(g, wrt[j]))
        product = tuple(
            sp.Add(*(entries[i, j] * vector[x] for j, x in enumerate(wrt))) for i in range(len(wrt))
        )
    return {"gradient": gradient, "hessian_diagonal": diagonal, "hessian_product": product}
