"""A document as one LaTeX file, which pdflatex and lualatex compile with standard packages."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

from symloss.report import document as d
from symloss.report.formats.scripts import code_point, is_printable, with_scripts
from symloss.report.typeset.letters import GREEK
from symloss.report.typeset.math import Math

# In ems, at the preamble's margins and type size.
_TEXT_WIDTH = 44.0
_ROWS_A_DISPLAY = 14
_ROWS_A_TABLE = 16
# Within this many points of an end, a value this many times the usual size is a pole.
_EDGE, _POLE = 3, 12
_PREAMBLE = rf"""\documentclass[10pt,a4paper]{{article}}
\ifdefined\directlua
  \pdfvariable objcompresslevel=0 \pdfvariable suppressoptionalinfo=608
  \pdfextension info{{/Creator ({d.MARK})}}
\else\usepackage[T1]{{fontenc}}\fi
\usepackage{{lmodern,amsmath,amssymb,array,booktabs,graphicx,pgfplots}}
\usepackage[textwidth=44em,top=1.6cm,bottom=1.9cm,footskip=0.9cm]{{geometry}}
\pgfplotsset{{compat=1.16}}
\ifdefined\pdfinfo
  \pdfobjcompresslevel=0 \pdfinfoomitdate=1 \pdftrailerid{{}}
  \pdfinfo{{/Creator ({d.MARK})}}
\fi
\setlength{{\parindent}}{{0pt}}
\setlength{{\parskip}}{{0.5ex}}
\setlength{{\emergencystretch}}{{12em}}
\setlength{{\jot}}{{1ex}}
\definecolor{{curve0}}{{HTML}}{{0072B2}}
\definecolor{{curve1}}{{HTML}}{{D55E00}}
\definecolor{{curve2}}{{HTML}}{{009E73}}
\definecolor{{curve3}}{{HTML}}{{CC79A7}}
\definecolor{{curve4}}{{HTML}}{{333333}}
% Shrinks what is still wider than the line.
\newsavebox{{\fitted}}
\newcommand{{\fit}}[1]{{\sbox{{\fitted}}{{#1}}%
  \ifdim\wd\fitted>\linewidth\resizebox{{0.99\linewidth}}{{!}}{{\usebox{{\fitted}}}}%
  \else\usebox{{\fitted}}\fi}}
\newcommand{{\shown}}[1]{{\par\nopagebreak\vspace{{0.3ex}}%
  {{\centering\fit{{$\displaystyle#1$}}\par}}\vspace{{0.6ex}}}}
\newcommand{{\tabled}}[1]{{\par\nopagebreak\medskip{{\centering\fit{{#1}}\par}}\pagebreak[0]\medskip}}"""
_DASHES = ("solid", "dashed", "dashdotted", "densely dotted", "loosely dashed")
_OPERATORS = "le ge ne approx infty to in sum partial nabla"
_SYMBOLS = GREEK | dict(zip("≤≥≠≈∞→∈∑∂∇", _OPERATORS.split(), strict=True))
_SIGNS = {
    **{x: "\\" + x for x in "%&#_${}"},
    **{sign: rf"\ensuremath{{\{name}}}" for sign, name in _SYMBOLS.items()},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "<": "{<}",
    ">": "{>}",
    "−": r"\ensuremath{-}",
}
# Small letters that mathematics has no use for, and which so tell of words in Greek.
_GREEK_WORDS = re.compile("[ά-ΰοςϊ-ώ]")


def to_tex(document: d.Document) -> str:
    title = rf"{{\raggedright\LARGE {_text(document.title)}\par}}\medskip"
    body, fonts = with_scripts("\n\n".join([title, *map(_block, document.blocks)]))
    preamble = "\n".join([f"% {d.MARK}. Do not edit.", _PREAMBLE, *fonts])
    return "\n\n".join([preamble, r"\begin{document}", body, r"\end{document}"]) + "\n"


def aligned(equations: Sequence[d.Equation]) -> str:
    """The equations as one `aligned` environment, for use inside any display."""
    return _environment(_rows(equations))


def _displays(equations: Sequence[d.Equation]) -> str:
    """In even parts that are short enough for a page to break between."""
    rows = _rows(equations)
    heights = [1 + row.count(r"\\") for row in rows]
    room = sum(heights) / math.ceil(sum(heights) / _ROWS_A_DISPLAY)
    parts: dict[int, list[str]] = {}
    for row, above in zip(rows, itertools.accumulate(heights, initial=0), strict=False):
        parts.setdefault(int(above / room), []).append(row)
    return "\\pagebreak[0]\n".join(rf"\shown{{{_environment(x)}}}" for x in parts.values())


def _rows(equations: Sequence[d.Equation]) -> list[str]:
    rows, defining = [], False
    for equation in equations:
        lead = r"\text{where}\quad " if equation.is_definition and not defining else ""
        defining = equation.is_definition
        first, *rest = equation.right
        rows += [f"{lead}{equation.left.tex} &{first.tex}", *(f"&{line.tex}" for line in rest)]
    return rows


def _environment(rows: Sequence[str]) -> str:
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def escape(text: str) -> str:
    """Plain text, with room to break inside a word that is longer than a table's column."""
    text = unicodedata.normalize("NFC", text)
    pieces = re.findall(r"\S{1,24}(?:[^\0-\u036f\s]+)?|\s+", text)
    is_greek = _GREEK_WORDS.search(text)
    signs = {x: tex for x, tex in _SIGNS.items() if x not in GREEK} if is_greek else _SIGNS
    escaped = ""
    for before, piece in zip([" ", *pieces], pieces, strict=False):
        if piece.isspace():
            escaped += " "
        else:
            escaped += r"\allowbreak{}" * (not before.isspace())
            escaped += "".join(signs.get(x, x if is_printable(x) else code_point(x)) for x in piece)
    return escaped.replace("--", "-{}-")


def _text(text: d.Text, in_cell: bool = False) -> str:
    def inline(part: d.Inline) -> str:
        if isinstance(part, Math):
            tex = rf"$\displaystyle {part.tex}$" if in_cell else f"${part.tex}$"
            if _is_wide(part) and not in_cell:
                return rf"{{\linewidth=0.9\linewidth\fit{{{tex}}}}}"
            return rf"\fit{{{tex}}}" if in_cell else tex
        if isinstance(part, d.Code):
            return rf"\texttt{{{escape(part.text)}}}".replace(r"\_", r"\_\allowbreak{}")
        return escape(part)

    return "".join(map(inline, text)).strip()


def _is_wide(part: d.Inline) -> bool:
    return isinstance(part, Math) and part.width > _TEXT_WIDTH / 3


def _block(block: d.Block) -> str:
    match block:
        case d.Heading():
            return rf"\{'sub' * (block.level - 1)}section{{\raggedright {_text(block.text)}}}"
        case d.Paragraph():
            text = _text(block.text)
            return rf"{{\raggedright {text}\par}}" if any(map(_is_wide, block.text)) else text
        case d.Display():
            return _displays(block.equations)
        case d.Table():
            return "\n".join(_table(block))
    return "\n".join(_figure(block))


def _table(table: d.Table) -> Iterator[str]:
    """In parts that fit a page. Only the columns that lack room wrap."""
    wanted = [max(map(_width, column)) for column in zip(table.header, *table.rows, strict=True)]
    widest = max(wanted)
    while sum(min(x, widest) + 1.2 for x in wanted) > _TEXT_WIDTH + 1.2 and widest > 6:
        widest *= 0.97
    wrapping = rf">{{\raggedright\arraybackslash}}p{{{widest:.1f}em}}"
    columns = "".join("l" if x <= widest else wrapping for x in wanted)
    header, *rows = (
        "{}" + " & ".join(_text(cell, in_cell=True) for cell in row) + r" \\"
        for row in (table.header, *table.rows)
    )
    is_tall = any(re.search(r"\\(frac|sum|begin)", row) for row in rows)
    glue = "\n\\addlinespace[1.2ex]\n" if is_tall or widest < max(wanted) else "\n"
    for start in range(0, len(rows), _ROWS_A_TABLE):
        yield rf"\tabled{{\begin{{tabular}}{{@{{}}{columns}@{{}}}}"
        yield rf"\toprule {header} \midrule"
        yield glue.join(rows[start : start + _ROWS_A_TABLE])
        yield r"\bottomrule \end{tabular}}"


def _width(cell: d.Text) -> float:
    def of(part: d.Inline) -> float:
        if isinstance(part, Math):
            return part.width
        return 0.53 * len(part.text) if isinstance(part, d.Code) else 0.45 * len(part)

    return sum(map(of, cell))


def _figure(figure: d.Figure) -> Iterator[str]:
    yield r"\par\medskip\begin{minipage}{\linewidth}\centering\fit{%"
    for panel in figure.panels:
        yield (
            r"\begin{tikzpicture}[baseline]\begin{axis}[width=21em, height=15em, grid=major, "
            r"grid style=black!10, enlarge x limits=false, unbounded coords=jump, font=\small, "
            r"scaled ticks=false, "
            rf"xlabel={{${figure.variable.tex}$}}, title={{${panel.quantity.tex}$}}]"
        )
        for count, curve in enumerate(panel.curves):
            points = " ".join(_coordinates(figure.points, curve.values))
            yield rf"\addplot[{_style(count)}] coordinates {{{points}}};"
        yield r"\end{axis}\end{tikzpicture}\quad"
    yield r"}\par\smallskip\small"
    for count, curve in enumerate(figure.panels[0].curves):
        if curve.label:
            key = rf"\tikz[baseline=-0.5ex]\draw[{_style(count)}] (0,0) -- (2em,0);"
            yield rf"\fit{{{key}~{_text(curve.label)}}}\quad"
    yield rf"\par\smallskip {_text(figure.caption)}"
    yield r"\end{minipage}\par\bigskip"


def _style(count: int) -> str:
    return f"thick, curve{count % 5}, {_DASHES[(count + count // 5) % 5]}"


def _coordinates(points: Sequence[float], values: Sequence[float]) -> Iterator[str]:
    """The curve's points, with a gap where it jumps or nears a pole."""
    sizes = sorted(abs(y) for y in values if math.isfinite(y)) or [0.0]
    # A peak is kept whole, but a pole at an end of the domain would flatten the rest.
    is_peak = sizes[-1] in map(abs, values[_EDGE:-_EDGE])
    ceiling = (
        sizes[-1] if is_peak else min(_POLE * sizes[len(sizes) * 9 // 10] or math.inf, sizes[-1])
    )
    values = [
        0.0 if abs(y) < 1e-6 * ceiling else y if abs(y) <= ceiling else math.nan for y in values
    ]
    finite = [y for y in values if not math.isnan(y)] or [0.0]
    steps = [abs(b - a) for a, b in itertools.pairwise(values)]
    for n, (x, y) in enumerate(zip(points, values, strict=True)):
        if 1 < n < len(steps):
            around = min(steps[n - 2], steps[n])
            if steps[n - 1] > max(8 * around, 0.1 * (max(finite) - min(finite))):
                yield f"({x:.9g},nan)"
        yield f"({x:.9g},{y:.4g})"
