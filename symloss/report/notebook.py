"""Definitions and derivations as mathematics in Jupyter, and as equations for a paper."""

from dataclasses import fields

from symloss.derive.derivation import Derivation
from symloss.report.formats import markdown, tex
from symloss.report.sections.derivation import results
from symloss.report.sections.model import Line, definition_lines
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
        return _aligned(subject, results(subject))

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex()}\n$$"

    def _repr_markdown_(self) -> str:
        return markdown.body(list(derivation_blocks(Subject(self))), markdown.JUPYTER)

    def __repr__(self) -> str:
        return f"<derivation of {self.definition.name}>"


def definition_latex(derivation: Derivation) -> str:
    subject = Subject(derivation)
    return _aligned(subject, definition_lines(subject))


def _aligned(subject: Subject, lines: list[Line]) -> str:
    equations = subject.layout.display(*lines).equations
    return tex.aligned([*equations, *abbreviations(subject)])
