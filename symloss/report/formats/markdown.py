"""A document as Markdown, with mathematics as GitHub or Jupyter delimits it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from symloss.report import document as d
from symloss.report.formats.tex import aligned
from symloss.report.typeset.math import Math, number

_TABULATED_POINTS = 11


@dataclass(frozen=True)
class Dialect:
    inline: str
    display: str


# GitHub reads `_` and `\` as Markdown inside plain dollars, and leaves these forms alone.
GITHUB = Dialect("$`{}`$", "```math\n{}\n```")
JUPYTER = Dialect("${}$", "$$\n{}\n$$")


def to_markdown(document: d.Document) -> str:
    title = f"# {_text(document.title, GITHUB)}"
    return f"<!-- {d.MARK}. Do not edit. -->\n\n{title}\n\n{body(document.blocks, GITHUB)}\n"


def body(blocks: Sequence[d.Block], dialect: Dialect) -> str:
    return "\n\n".join(_block(block, dialect) for block in blocks)


def escape(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]<>#|~&]", r"\\\g<0>", text)
    # GitHub finds mathematics after it has read the backslashes, but not across a tag.
    return text.replace("$", "<span>$</span>")


def _text(text: d.Text, dialect: Dialect) -> str:
    def inline(part: d.Inline) -> str:
        if isinstance(part, Math):
            return dialect.inline.format(part.tex.strip())
        return f"`{part.text}`" if isinstance(part, d.Code) else escape(part)

    line = " ".join("".join(map(inline, text)).split())
    # Nor may text start a list or a rule.
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+=]))", r"\1\\", line)


def _block(block: d.Block, dialect: Dialect) -> str:
    match block:
        case d.Heading():
            return f"{'#' * (block.level + 1)} {_text(block.text, dialect)}"
        case d.Paragraph():
            return _text(block.text, dialect)
        case d.Display():
            return dialect.display.format(aligned(block.equations))
        case d.Table():
            header, *rows = (
                f"| {' | '.join(_text(cell, dialect) for cell in row)} |"
                for row in (block.header, *block.rows)
            )
            return "\n".join([header, "|" + "---|" * len(block.header), *rows])
    return body([d.Paragraph(block.caption), _tabulated(block)], dialect)


def _tabulated(figure: d.Figure) -> d.Table:
    """A plot as a table of a few of its points."""
    chosen = slice(None, None, (len(figure.points) - 1) // (_TABULATED_POINTS - 1))
    rows: list[list[d.Text]] = [
        [
            [panel.quantity, *[", "] * bool(curve.label), *curve.label],
            *([number(y, 3)] for y in curve.values[chosen]),
        ]
        for panel in figure.panels
        for curve in panel.curves
    ]
    return d.Table([[figure.variable], *([number(x)] for x in figure.points[chosen])], rows)
