"""A table of estimates, as text for a terminal and as HTML for a notebook."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len


@dataclass(frozen=True, repr=False)
class Summary:
    """`rows` are the table's cells, headings first. `notes` go under it."""

    title: str
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]

    def __repr__(self) -> str:
        rows = [[_printable(cell) for cell in row] for row in self.rows]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for name, *numbers in rows:
            cells = (x.rjust(width) for x, width in zip(numbers, widths[1:], strict=True))
            lines.append("  ".join([name + " " * (widths[0] - cell_len(name)), *cells]).rstrip())
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        return "\n".join([self.title, rule, lines[0], rule, *lines[1:], rule, *self.notes])

    def _repr_html_(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            name, *numbers = map(_escaped, cells)
            rest = "".join(f'<{tag} style="text-align:right">{x}</{tag}>' for x in numbers)
            return f'<tr><th style="text-align:left">{name}</th>{rest}</tr>'

        headings, *rows = self.rows
        return (
            f"<table><caption>{_escaped(self.title)}</caption><thead>{row(headings, 'th')}</thead>"
            f"<tbody>{''.join(row(x, 'td') for x in rows)}</tbody></table>"
            f"<p>{'<br>'.join(map(_escaped, self.notes))}</p>"
        )


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _escaped(text: str) -> str:
    # Notebooks typeset what stands between two dollar signs, but not across elements.
    return html.escape(text).replace("$", "<span>$</span>")
