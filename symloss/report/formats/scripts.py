"""Writing systems that pdflatex has no font for. LuaLaTeX sets them in the machine's own fonts.

The choice of a font is left to TeX, so that a `.tex` file is the same on every machine.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

# What pdflatex reads by itself, besides printable ASCII.
_NATIVE = re.compile(r"[\n -~¡-ÿĀ-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-ž–—‘’“”…€]")
_JOINERS = "\u200c\u200d"
_EAST_ASIAN = (
    *("Noto Serif CJK SC", "Noto Sans CJK SC", "Songti SC", "Microsoft YaHei", "FandolSong"),
    *("Hiragino Sans", "Yu Gothic", "Apple SD Gothic Neo", "Malgun Gothic", "WenQuanYi Micro Hei"),
)
_BROAD = ("FreeSerif", "Times New Roman", "Arial Unicode MS", "Nirmala UI", "Leelawadee UI")
_EUROPEAN = ("Latin", "Greek", "Cyrillic")
# The first word of a character's name, and the script's code in ISO 15924.
_CODES = (
    "Latin:latn Greek:grek Cyrillic:cyrl Armenian:armn Georgian:geor Hebrew:hebr Arabic:arab "
    "Syriac:syrc Thaana:thaa Ethiopic:ethi Devanagari:deva Bengali:beng Gurmukhi:guru "
    "Gujarati:gujr Oriya:orya Tamil:taml Telugu:telu Kannada:knda Malayalam:mlym Sinhala:sinh "
    "Thai:thai Lao:laoo Tibetan:tibt Myanmar:mymr Khmer:khmr"
)
_TAGS = dict(pair.split(":") for pair in _CODES.split())

# The log's line for a script whose characters became code points.
MISSING = re.compile(r"symloss: no font for (\w+)")
MACROS = r"""% Other scripts need lualatex and a font. Without either they appear as code points.
\makeatletter
\newcommand{\choosefont}[3]{\ifdefined\directlua\suppressfontnotfounderror=1
  \@for\candidate:=#3\do{\@ifundefined{font@#1}{%
    \font\tried="name:\candidate:mode=harf" \@tempswatrue
    \@for\code:=#2\do{\iffontchar\tried\code\relax\else\@tempswafalse\fi}%
    \if@tempswa\expandafter\edef\csname font@#1\endcsname{\candidate}\fi}{}}\fi
  \@ifundefined{font@#1}{\typeout{symloss: no font for #1}}{}}
\DeclareRobustCommand{\script}[5]{\@ifundefined{font@#1}{#5}{\leavevmode{#3%
  \font\chosen="name:\csname font@#1\endcsname:mode=harf;script=#2" at \f@size pt\chosen#4}}}
\makeatother"""


@dataclass(frozen=True)
class Script:
    name: str

    @classmethod
    def of(cls, character: str) -> Script:
        word = re.split("[ -]", unicodedata.name(character, "unnamed"))[0].title()
        if unicodedata.category(character) == "So" and ord(character) > 0xFFFF:
            return cls("Emoji")
        if unicodedata.east_asian_width(character) in "WFH":
            return cls("Korean" if word == "Hangul" else "Chinese")
        return cls(word if word in _TAGS else "Signs")

    @property
    def tag(self) -> str:
        """What tells the font how to join and reorder letters."""
        return _TAGS.get(self.name, "dflt")

    @property
    def fonts(self) -> tuple[str, ...]:
        """The families to try, in order."""
        if self.name in ("Chinese", "Korean"):
            return _EAST_ASIAN
        if self.name in ("Signs", "Emoji"):
            return "DejaVu Serif", "DejaVu Sans", "Symbola", "Segoe UI Symbol", *_BROAD
        noto = "" if self.name in _EUROPEAN else f" {self.name}"
        return f"Noto Serif{noto}", f"Noto Sans{noto}", "DejaVu Serif", "DejaVu Sans", *_BROAD

    @property
    def package(self) -> str:
        """The Debian package with one of those."""
        if self.name in ("Chinese", "Korean"):
            return "fonts-wqy-microhei"
        return "fonts-symbola" if self.name in ("Signs", "Emoji") else "fonts-noto-core"


def with_scripts(body: str) -> tuple[str, list[str]]:
    """LaTeX with each run of another script marked, and the preamble that this needs, if any."""
    used: dict[Script, set[str]] = {}
    parts = []
    for script, text in _runs(body):
        if script is None:
            parts.append(text)
            continue
        used.setdefault(script, set()).update(text)
        is_leftward = any(unicodedata.bidirectional(x) in ("R", "AL") for x in text)
        direction = r"\textdir TRT " * is_leftward
        parts.append(rf"\script{{{script.name}}}{{{script.tag}}}{{{direction}}}{{{_spaced(text)}}}")
        parts.append(f"{{{''.join(x if _NATIVE.match(x) else code_point(x) for x in text)}}}")
    choices = []
    for script, characters in used.items():
        codes = ",%\n".join(str(ord(x)) for x in sorted(characters - {" ", *_JOINERS}))
        choices.append(rf"\choosefont{{{script.name}}}{{{codes}}}{{{','.join(script.fonts)}}}")
    return "".join(parts), [MACROS, *choices] if used else []


def code_point(character: str) -> str:
    return rf"{{[}}U+{ord(character):04X}]\allowbreak{{}}"


def is_printable(character: str) -> bool:
    return character.isprintable() or character in _JOINERS


def _runs(body: str) -> Iterator[tuple[Script | None, str]]:
    """Stretches of one script. A mark stays with its letter, and a space with the words around."""
    done = 0
    foreign = f"(?:(?!{_NATIVE.pattern}).)"
    for match in re.finditer(rf"{foreign}(?:[ .,:;!?]*{foreign})*", body):
        yield None, body[done : match.start()]
        done, script, text = match.end(), None, ""
        for x in match[0]:
            follows = text and (_NATIVE.match(x) or unicodedata.category(x) in ("Mn", "Mc", "Cf"))
            if not follows and (own := Script.of(x)) != script:
                yield script, text
                script, text = own, ""
            text += x
        yield script, text
    yield None, body[done:]


def _spaced(text: str) -> str:
    """With room to break a line in scripts that put no space between words."""
    parts = [text[0]]
    for x in text[1:]:
        name = unicodedata.name(x, "")
        is_open = unicodedata.east_asian_width(x) == "W" or name.startswith(
            ("THAI", "LAO", "KHMER")
        )
        parts += [r"\hspace{0pt plus 0.1em}"] * (is_open and unicodedata.category(x) == "Lo") + [x]
    return "".join(parts)
