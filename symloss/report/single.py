"""The report on one loss."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from symloss.report.document import Block, Heading, paragraphs, say
from symloss.report.sections import (
    derivation,
    kernel,
    kinks,
    linear,
    model,
    plots,
    shape,
    symbols,
    tails,
)
from symloss.report.subject import Subject

if TYPE_CHECKING:
    from symloss.build.pipeline import Built


def report_blocks(built: Built) -> Iterator[Block]:
    subject = Subject(built.derivation)
    plain = subject.plain
    yield from _to_derivatives(subject)
    yield derivation.how_checked()
    yield from section(subject, "A linear model", linear.linear_model(plain))
    if plain.has_typical_element:
        traits = chain(tails.tails([plain]), shape.convex(plain), shape.best_constant(plain))
        yield from section(subject, "Behaviour", chain(traits, plots.plot(plain)))
    yield from section(subject, "Kinks", kinks.kinks(plain))
    yield from _with_parameters(subject)
    stable = chain(kernel.rewrites(subject), kernel.stable_forms(subject), kernel.guards(built))
    yield from section(subject, "The stable form", stable)
    yield from section(subject, "Checks", kernel.checks(built.checks))


def derivation_blocks(subject: Subject) -> Iterator[Block]:
    """The part of a report that needs no kernel and fits a screen or two."""
    yield from _to_derivatives(subject)
    yield from _with_parameters(subject)
    yield from section(subject, "The stable form", kernel.stable_forms(subject))


def section(subject: Subject, title: str, blocks: Iterable[Block]) -> Iterator[Block]:
    """A heading and its blocks, or nothing if there are none."""
    subject.layout.new_section()
    if content := list(blocks):
        yield from (Heading([title]), *content)


def model_title(subject: Subject) -> str:
    return "From the likelihood to the loss" if subject.derivation.steps else "The loss"


def _to_derivatives(subject: Subject) -> Iterator[Block]:
    yield from paragraphs(subject.definition.doc)
    yield from section(subject, "Notation", symbols.notation(subject))
    if subject.plain is not subject:
        defaults = subject.settings(subject.neutral_defaults)
        yield say("Until the section on the general case, we keep to the default ", *defaults, ".")
    yield from section(subject, model_title(subject), model.model(subject.plain))
    yield from section(subject, "Gradient and Hessian", derivation.derivatives(subject.plain))


def _with_parameters(subject: Subject) -> Iterator[Block]:
    if subject.plain is not subject:
        yield from section(subject, "The general case", derivation.with_parameters(subject))
