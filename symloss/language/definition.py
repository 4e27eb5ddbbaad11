"""A traced definition: everything that later stages know about a loss."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from symloss.errors import DefinitionError
from symloss.ir.signature import LABEL, Array, Parameter, Signature
from symloss.language.domains import assumptions
from symloss.language.primitive import UserPrimitive, describe, forms_of
from symloss.language.rows import ClassLabel, Element, Scalar


def symbol_of(argument: Array | Parameter) -> Scalar:
    kind = Element if argument.vector else ClassLabel if argument.domain == LABEL else Scalar
    return kind(argument.name, **assumptions(argument.domain))


@dataclass(frozen=True)
class Location:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Definition:
    signature: Signature
    # One sample's probability where `signature.likelihood`, else its loss.
    expression: sp.Expr
    doc: str
    location: Location
    keep_constants: bool = False
    mean_weight: sp.Expr = sp.S.One
    closed_value: sp.Expr | None = None
    closed_gradient: tuple[sp.Expr, ...] | None = None
    # Conditions that every sample satisfies, and where they were stated.
    requires: tuple[sp.Basic, ...] = ()
    requires_at: Location | None = None
    # The function's own local variables, which name the same values in generated code.
    variables: tuple[tuple[str, sp.Expr], ...] = ()

    @property
    def name(self) -> str:
        return self.signature.name

    @cached_property
    def symbols(self) -> dict[str, Scalar]:
        return {argument.name: symbol_of(argument) for argument in self.signature.inputs}

    @property
    def wrt(self) -> tuple[Scalar, ...]:
        return tuple(self.symbols[name] for name in self.signature.wrt)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that shapes the outputs. The source text and its place play no part."""
        stated = sp.Tuple(self.expression, self.mean_weight, *(self.closed_gradient or ()))
        stated += () if self.closed_value is None else (self.closed_value,)
        stated += (*self.requires, *(formula for _, formula in self.variables))
        parts = [self.signature, self.doc, self.keep_constants, self.closed_value is None]
        parts += [name for name, _ in self.variables]
        parts += [sp.srepr(stated, order="none"), *_describe_primitives(stated, set())]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def error(self, cause: str) -> DefinitionError:
        return DefinitionError(f"{self.location}: {self.name}: {cause}")


def _describe_primitives(expression: sp.Basic, seen: set[type]) -> list[str]:
    descriptions = []
    for call in sp.preorder_traversal(expression):
        if isinstance(call, UserPrimitive) and type(call) not in seen:
            kind = type(call)
            seen.add(kind)
            forms = forms_of(kind)
            descriptions.append(f"{kind.__name__} {describe(kind, forms)}")
            descriptions += _describe_primitives(forms, seen)
    return descriptions
