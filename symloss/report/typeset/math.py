"""A piece of typeset mathematics, and the ways to put pieces together."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_TALL = re.compile(r"\\(frac|binom|sum|prod|left|begin)")
_SCRIPT = 0.72
_SUBSCRIPTS = dict(zip("0123456789ijkln", "₀₁₂₃₄₅₆₇₈₉ᵢⱼₖₗₙ", strict=True))
_SUPERSCRIPTS = dict(zip("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹", strict=True))


@dataclass(frozen=True)
class Math:
    tex: str
    text: str
    # An estimate for LaTeX, in ems.
    width: float

    def __add__(self, other: Math) -> Math:
        # A control word must not run into a letter.
        gap = " " if other.tex[:1].isalpha() and re.search(r"\\[a-zA-Z]+$", self.tex[-20:]) else ""
        return Math(self.tex + gap + other.tex, self.text + other.text, self.width + other.width)

    def join(self, parts: Iterable[Math]) -> Math:
        first, *rest = parts
        return sum((self + part for part in rest), first)


EMPTY = Math("", "", 0)
MINUS = Math("-", "-", 0.8)
COMMA = Math(", ", ", ", 0.45)
SPACE = Math(r"\,", " ", 0.17)
LOSS = Math(r"\ell", "ℓ", 0.45)
INFINITY = Math(r"\infty", "∞", 1)
_D = Math(r"\partial", "∂", 0.6)
ONES = Math(r"\mathbf{1}", "1", 0.6)
UNIT = Math(r"\mathbf{e}", "e", 0.55)
IDENTITY = Math(r"\mathbf{I}", "I", 0.5)
TRANSPOSED = Math(r"^{\top}", "ᵀ", 0.65)


def literal(text: str) -> Math:
    """Letters, digits and signs that LaTeX takes as they are."""
    return Math(text, text, 0.55 * len(text))


def upright(name: str) -> Math:
    """A name of several letters. GitHub refuses `\\operatorname`."""
    safe = re.sub(r"[^\0-\x7f]+", r"\\text{\g<0>}", name.replace("_", r"\_"))
    return Math(rf"\mathrm{{{safe}}}", name, 0.52 * len(name))


def words(text: str) -> Math:
    return Math(rf"\text{{{text}}}", text, 0.47 * len(text))


def infix(tex: str, text: str | None = None) -> Math:
    return Math(f" {tex} ", f" {text or tex} ", 1.3)


EQUALS, PLUS, LESS = infix("="), infix("+"), infix("-")
TENDS_TO = infix(r"\to", "→")


def fenced(inner: Math, tex: tuple[str, str] = ("(", ")"), text: str = "()") -> Math:
    tall = bool(_TALL.search(inner.tex))
    left, right = (rf"\left{tex[0]}", rf"\right{tex[1]}") if tall else tex
    side = 0.8 if tall else 0.4
    return Math(left, text[0], side) + inner + Math(right, text[1], side)


def iverson(condition: Math) -> Math:
    return fenced(condition, ("[", "]"), "[]")


def over(sign: Math, index: Math, conditions: list[Math]) -> Math:
    """A sum sign or the like, with one condition on its index in each line below it."""
    if not conditions:
        return subscript(sign, index)
    rows = [index + Math(r":\,", ": ", 0.8) + conditions[0], *conditions[1:]]
    tex = r" \\ ".join(x.tex for x in rows)
    return Math(
        sign.tex + (rf"_{{\substack{{{tex}}}}}" if rows[1:] else f"_{{{tex}}}"),
        f"{sign.text}[{' '.join(x.text for x in rows)}]",
        max(sign.width + 0.4, _SCRIPT * _wider(*rows)),
    )


def call(name: Math, *args: Math) -> Math:
    inner = fenced(COMMA.join(args))
    return name + Math(r"\!" * inner.tex.startswith(r"\left"), "", 0) + inner


def fraction(top: Math, bottom: Math) -> Math:
    text = f"{_grouped(top.text, ' [-+] |Σ')} / {_grouped(bottom.text, ' ')}"
    tex = rf"\frac{{{top.tex}}}{{{bottom.tex}}}"
    return Math(
        tex, text if text.count(" ") > 2 else text.replace(" ", ""), 0.3 + _wider(top, bottom)
    )


def subscript(base: Math, *indices: Math) -> Math:
    if not indices:
        return base
    text = "".join(_script(x.text, _SUBSCRIPTS) or f"[{x.text}]" for x in indices)
    tex = ("" if all(len(x.tex) == 1 for x in indices) else ",").join(x.tex for x in indices)
    return base + Math(f"_{{{tex}}}", text, _SCRIPT * sum(x.width for x in indices))


def superscript(base: Math, power: Math) -> Math:
    text = _script(power.text, _SUPERSCRIPTS) or "^" + _grouped(power.text, "[ /]")
    return base + Math(f"^{{{power.tex}}}", text, _SCRIPT * power.width)


def partial(of: Math, *variables: Math) -> Math:
    """A first or second partial derivative."""
    d, two = _D, literal("2")
    below = [d + x for x in variables]
    if len(variables) == 2 and variables[0] == variables[1]:
        below = [superscript(below[0], two)]
    top, bottom = (superscript(d, two) if len(variables) == 2 else d) + of, SPACE.join(below)
    stacked = fraction(top, bottom)
    return Math(stacked.tex, f"{top.text}/{bottom.text.replace(' ', '')}", stacked.width)


def flat_partial(of: Math, variable: Math) -> Math:
    """A first derivative for running text."""
    return _D + of + literal("/") + _D + variable


def number(value: float, digits: int = 4) -> Math:
    if value != value:
        return words("undefined")
    if abs(value) == float("inf"):
        return INFINITY if value > 0 else MINUS + INFINITY
    text = f"{float(f'{value + 0.0:.{digits}g}'):g}" if abs(value) < 1e4 else f"{value:.{digits}g}"
    mantissa, _, power = text.partition("e")
    tex = rf"{mantissa} \cdot 10^{{{int(power)}}}" if power else text
    return Math(tex, text, 0.55 * len(text) + bool(power))


def _wider(*parts: Math) -> float:
    return max(part.width for part in parts)


def _script(text: str, table: dict[str, str]) -> str | None:
    return "".join(table[x] for x in text) if all(x in table for x in text) else None


def _grouped(text: str, loose: str) -> str:
    """In brackets if the pattern `loose` occurs outside all brackets."""
    outside, count = text, 1
    while count:
        outside, count = re.subn(r"\([^()]*\)|\|[^|]*\||‖[^‖]*‖", "x", outside)
    return f"({text})" if re.search(loose, outside) else text
