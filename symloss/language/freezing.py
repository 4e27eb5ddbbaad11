"""A definition's own copies of the primitives that it uses.

SymPy orders and prints functions by name, and so do fingerprints and reports, but a factory gives
all its primitives one name. Their functions may also read variables that change later. A copy has
a name that is unique in the definition, and the formulas of the moment when that was traced.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import sympy as sp

from symloss.language.densities import Domains
from symloss.language.primitive import (
    UserPrimitive,
    describe,
    forms_of,
    new_primitive,
    placeholders,
)
from symloss.language.symbolic_call import Mistake, location_of, run


def frozen(formulas: Sequence[Any], domains: Domains) -> list[Any]:
    """The formulas, or tuples of them, in terms of the copies."""
    forms: dict[Any, sp.Tuple] = {}
    taken: set[str] = set()

    def collect(formula: sp.Basic) -> None:
        for kind in dict.fromkeys(map(type, sp.preorder_traversal(formula))):
            if not issubclass(kind, UserPrimitive):
                taken.add(kind.__name__.lower())
            elif kind not in forms:
                forms[kind] = _traced(kind, domains)
                collect(forms[kind])

    def copied(formula: Any) -> Any:
        if isinstance(formula, tuple):
            return tuple(map(copied, formula))
        return formula.replace(lambda x: type(x) in copies, lambda x: copies[type(x)](*x.args))

    collect(sp.Tuple(*formulas))
    copies: dict[Any, Any] = {}
    copied_forms: dict[Any, sp.Tuple] = {}
    for kind in sorted(forms, key=lambda x: (x.__name__, describe(x, forms[x]))):
        copies[kind] = _copy(kind, copied_forms, taken)
    copied_forms |= {kind: copied(x) for kind, x in forms.items()}
    return [copied(x) for x in formulas] if copies else list(formulas)


def _traced(kind: Any, domains: Domains) -> sp.Tuple:
    forms = run(kind.meaning, functools.partial(forms_of, kind), domains)
    count = len(placeholders(kind))
    if len(forms) != 2 + count:
        cause = f"`{kind.__name__}` has {count} argument(s), but {len(forms) - 2} slope(s)"
        raise Mistake(cause, location_of(kind.meaning))
    return forms


def _copy(kind: Any, forms: dict[Any, sp.Tuple], taken: set[str]) -> Any:
    """`forms` is filled in afterwards, since a slope may mention any primitive, itself included."""
    names = ((n, kind.__name__ + f"_{n}" * (n > 1)) for n in itertools.count(1))
    number, name = next(x for x in names if x[1].lower() not in taken)
    taken.add(name.lower())

    def part(index: int | slice, original: Any) -> Any:
        @functools.wraps(original)
        def at(*args: Any) -> Any:
            values = dict(zip(placeholders(kind), map(sp.sympify, args), strict=True))
            return forms[kind][index].xreplace(values)

        return at

    functions = part(0, kind.meaning), part(slice(2, None), kind.slopes), part(1, kind.body)
    latex = kind.latex and (kind.latex if number == 1 else f"{{{kind.latex}}}_{{{number}}}")
    return new_primitive(name, *functions, kind.bounds, latex=latex, base=UserPrimitive)
