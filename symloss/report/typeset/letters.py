"""From Python names to the letters of a paper."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from symloss.report.typeset.math import Math, literal, subscript, upright

_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
GREEK = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_NAMES.split(), strict=True))
_SPELT = {name.removeprefix("var"): letter for letter, name in GREEK.items()}
_SPELT |= {"eps": "ε", "lam": "λ", "lmbda": "λ"}
_ACCENTS = {"hat": "\u0302", "bar": "\u0304", "tilde": "\u0303"}

# The letters that the literature uses for common words, best first.
_CUSTOMARY = {
    "logit score output": "zf",
    "target label count observed observation response": "yt",
    "probability probabilities prob": "pq",
    "mean location loc": "μm",
    "rate": "λr",
    "scale std": "σs",
    "variance var": "vV",
    "shape": "κa",
    "size": "rn",
    "weight": "ωw",
    "margin": "Δm",
    "df dof": "ν",
    "level quantile temperature": "τT",
    "smoothing": "εs",
    "power exponent": "ρq",
    "event": "δd",
}
_BY_WORD = {word: letters for group, letters in _CUSTOMARY.items() for word in group.split()}
_PREDICTIONS = ("prediction", "pred", "estimate", "forecast")
_SPARE = "ABCDFGJMNQRSTUVWYZ"


@dataclass(frozen=True)
class Letter:
    """One Latin or Greek letter, perhaps with an accent and a tag below it."""

    base: str
    accent: str = ""
    tag: str = ""

    def show(self, *indices: Math, bold: bool = False) -> Math:
        tex = "\\" + GREEK[self.base] if self.base in GREEK else self.base
        if bold:
            tex = rf"\boldsymbol{{{tex}}}" if self.base in GREEK else rf"\mathbf{{{tex}}}"
        if self.accent:
            tex = rf"\{self.accent}{{{tex}}}"
        text = unicodedata.normalize("NFC", self.base + _ACCENTS.get(self.accent, ""))
        return subscript(Math(tex, text, 0.62), *self._tags(), *indices)

    def _tags(self) -> list[Math]:
        if self.tag in GREEK:
            return [Letter(self.tag).show()]
        return [(upright if self.tag[1:].isalpha() else literal)(self.tag)] if self.tag else []


def spelt_letter(name: str) -> Letter | None:
    """The letter that a name such as `y_hat`, `x1`, `lambda_` or `λ` spells, if any."""
    parts = re.findall(r"[^\W\d_]+|[0-9]+", name)
    accent = next((part for part in parts if part in _ACCENTS), "")
    head, *tags = [_SPELT.get(part, part) for part in parts if part != accent] or [""]
    if not _is_letter(head) or len(tags) > 1:
        return None
    tag = "".join(tags)
    return Letter(head, accent, tag) if tag in GREEK or (tag.isascii() and len(tag) <= 5) else None


def suggestions(name: str) -> Iterator[Letter]:
    """Letters for a name, best first."""
    if spelt := spelt_letter(name):
        yield spelt
    parts = re.findall(r"[^\W\d_]+", name.lower())
    for word in reversed(parts):
        for form in (word, word.removesuffix("s")):
            if form in _PREDICTIONS:
                yield Letter("y", "hat")
            yield from map(Letter, _SPELT.get(form) or _BY_WORD.get(form, ""))
    yield from (Letter(word[0]) for word in parts if _is_letter(word[0]))


def _is_letter(text: str) -> bool:
    return text in GREEK or (len(text) == 1 and text.isascii() and text.isalpha())


class Alphabet:
    """Hands out letters, each of them once."""

    def __init__(self, reserved: str) -> None:
        self._taken = set(map(Letter, reserved))

    def __contains__(self, letter: str) -> bool:
        return Letter(letter) in self._taken

    def take(self, *wishes: Letter | str) -> Letter:
        """The first free one. A string offers each of its letters, but no `x` beside an `x_1`."""
        tagged = {x.base for x in self._taken if x.tag}
        letters: list[Letter] = []
        for wish in (*wishes, _SPARE):
            letters += (
                [Letter(x) for x in wish if x not in tagged] if isinstance(wish, str) else [wish]
            )
        numbered = (Letter("H", tag=str(n)) for n in itertools.count(1))
        letter = next(x for x in itertools.chain(letters, numbered) if x not in self._taken)
        self._taken.add(letter)
        return letter
