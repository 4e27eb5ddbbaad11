"""A derivation for people: one document tree, printed as LaTeX, Markdown or terminal text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from symloss.report.document import Code, Document, listed, paragraphs
from symloss.report.formats.markdown import to_markdown
from symloss.report.formats.tex import to_tex

if TYPE_CHECKING:
    from symloss.build.pipeline import Built

FORMATS = {"tex": to_tex, "md": to_markdown}


def render(
    builts: Sequence[Built],
    format: str,
    *,
    title: str | None = None,
    intro: str | None = None,
    data: Mapping[str, Sequence[float]] | None = None,
) -> str:
    """The report on one loss, or a comparison of several, as "tex" or "md".

    `data` holds observations by argument name. Each loss that they suit is fitted to them.
    """
    # Not at the top: defining a comparison imports this package, and should stay quick.
    from symloss.report.comparison import comparison_blocks
    from symloss.report.single import report_blocks

    if format not in FORMATS:
        raise ValueError(f"a report's format is one of {', '.join(FORMATS)}, not {format!r}")
    if not builts:
        raise ValueError("a report needs at least one loss")
    blocks = (
        comparison_blocks(builts, data or {}) if builts[1:] or data else report_blocks(builts[0])
    )
    heading = [title] if title else listed([Code(x.definition.name) for x in builts])
    return FORMATS[format](Document(heading, [*paragraphs(intro or ""), *blocks]))
