"""A derivation as text for a terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from symloss.derive.derivation import Derivation
from symloss.report import document as d
from symloss.report.single import derivation_blocks
from symloss.report.subject import Subject
from symloss.report.typeset.math import Math


def derivation_text(derivation: Derivation) -> RenderableType:
    """The steps to the loss, its familiar derivatives and the stable forms. Nothing is compiled."""
    title = Text(derivation.definition.name, "bold")
    blocks = derivation_blocks(Subject(derivation))
    return Group(title, *(part for block in blocks for part in _block(block)))


def _block(block: d.Block) -> Iterator[RenderableType]:
    match block:
        case d.Heading():
            yield Text()
            yield _text(block.text, "bold underline")
        case d.Paragraph():
            yield _text(block.text)
        case d.Display():
            yield Padding(_equations(block), (0, 0, 0, 4), expand=False)
        case d.Table():
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for cell in block.header:
                table.add_column(_text(cell), overflow="fold")
            for row in block.rows:
                table.add_row(*map(_text, row))
            yield table


def _equations(display: d.Display) -> Table:
    grid = Table.grid()
    grid.add_column(justify="right", style="cyan", overflow="fold")
    grid.add_column(style="cyan", min_width=3)
    grid.add_column(style="cyan", overflow="fold")
    defining = False
    for equation in display.equations:
        lead = "where " if equation.is_definition and not defining else ""
        defining = equation.is_definition
        # The terminal wraps a long sum by itself.
        right = " ".join(line.text.strip() for line in equation.right)
        grid.add_row(Text(lead + equation.left.text), Text(f" {right[0]} "), Text(right[2:]))
    return grid


def _text(text: d.Text, style: str = "") -> Text:
    result = Text(style=style)
    for part in text:
        if isinstance(part, str):
            result.append("".join(x for x in part if x.isprintable()))
        else:
            result.append(part.text, "cyan" if isinstance(part, Math) else "bold")
    return result
