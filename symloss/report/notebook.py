"""Definitions and derivations as mathematics in Jupyter, and as equations for a paper."""

from dataclasses import fields

from symloss.derive.derivation import Derivation
from symloss.report.document import Display, Equation
from symloss.report.formats import markdown, tex
from symloss.report.sections import derivation as sections
from symloss.report.sections.symbols import abbreviations
from symloss.report.single import derivation_blocks
from symloss.report.subject import Subject


class ShownDerivation(Derivation):
    """A derivation that can display itself."""

    @classmethod
    def of(cls, derivation: Derivation) -> ShownDerivation:
        return cls(**{x.name: getattr(derivation, x.name) for x in fields(derivation)})

    def latex(self) -> str:
        """The loss, its gradient and its Hessian as an `aligned` environment."""
        subject = Subject(self)
        blocks = [subject.layout.display(*sections.definition_lines(subject))]
        blocks += (x for x in sections.derivatives(subject) if isinstance(x, Display))
        return _aligned(subject, [line for block in blocks for line in block.equations])

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex()}\n$$"

    def _repr_markdown_(self) -> str:
        return markdown.body(list(derivation_blocks(Subject(self))), markdown.JUPYTER)

    def __repr__(self) -> str:
        return f"<derivation of {self.definition.name}>"


def definition_latex(derivation: Derivation) -> str:
    subject = Subject(derivation)
    return _aligned(
        subject, [*subject.layout.display(*sections.definition_lines(subject)).equations]
    )


def _aligned(subject: Subject, equations: list[Equation]) -> str:
    return tex.aligned([*equations, *abbreviations(subject)])
