"""The figures of docs/performance.md, and its chart and its table of cells. The text is left."""

import csv
import math
import re
from pathlib import Path

import grid
from cells import LANDMARKS, OTHER_METHODS, USER_DEFINED
from limits import Figure
from peers import PEERS

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
CHART = PAGE.parent / "images" / "performance.svg"
CELLS = PAGE.with_suffix(".csv")


def write(results):
    """Replace what lies between `<!-- name -->` and `<!-- end -->`, for each part that was run."""
    parts = {"machine": results["machine"]}
    if records := results.get("cells"):
        parts |= {"sizes": sizes(records), "landmarks": _landmarks(records)}
        write_cells(records)
        _chart(records)
    if figures := results.get("limits"):
        parts["limits"] = _table(
            ("what", "measured"), [(x["what"], x["measured"]) for x in figures]
        )
    parts |= {name: f"```text\n{text}```" for name, text in results["sections"].items()}
    page = PAGE.read_text(encoding="utf-8")
    for name, text in parts.items():
        start, end = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL).span(1)
        page = f"{page[:start]}\n{text}\n\n{page[end:]}"
    PAGE.write_text(page, encoding="utf-8")


def _table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _figure_table(figures):
    verdicts = {True: "met", False: "**missed**", None: ""}
    rows = [(x.what, x.measured, x.target, verdicts[x.met]) for x in figures]
    return _table(("what", "measured", "target", ""), rows)


def targets(records):
    figures = []
    for method in ("value_and_grad", *OTHER_METHODS):
        own = [x for x in records if x["method"] == method]
        if not own:
            continue
        mean, losing, goal = grid.mean_ratio(own), sum(map(grid.loses, own)), grid.goal(own[0])
        what = f"`{method}`, geometric mean over the fastest peer"
        figures.append(Figure(what, f"{mean:.2f}×", f"{2 * goal}×", mean >= 2 * goal))
        what = f"below {goal}× and not within {grid.NEAR_FLOOR}× of the floor"
        figures.append(Figure(f"… cells {what}", f"{losing} of {len(own)}", "none", not losing))
        if exempt := sum(x["ratio"] < goal for x in own) - losing:
            figures.append(Figure(f"… cells below {goal}×, but at the floor", str(exempt)))
    return _figure_table(figures)


def _elements(record):
    return math.prod(record["shape"])


def _shape(record):
    return " × ".join(f"{length:,}" for length in record["shape"])


def _landmarks(records):
    """They come first in every run."""
    names = ("symloss", *PEERS, "floor")
    rows = [
        (
            *(x["loss"], x["dtype"], _shape(x)),
            *(f"{x['seconds'][name] * 1e6:,.0f}" for name in names),
            f"{x['ratio']:.1f}×",
        )
        for x in records[: len(LANDMARKS)]
    ]
    return _table(("loss", "dtype", "shape", *names, "ratio"), rows)


def sizes(records):
    """Geometric means, with the least ratio and the number of cells in brackets."""

    def summary(own, least, most):
        own = [x for x in own if least <= round(math.log10(_elements(x))) <= most]
        lowest = min((x["ratio"] for x in own), default=0)
        return f"{grid.mean_ratio(own):.1f}× ({lowest:.1f}×, {len(own)})" if own else ""

    fused = [x for x in records if x["method"] == "value_and_grad"]
    groups = {
        "`value_and_grad`": fused,
        "… of users' own losses": [x for x in fused if x["loss"] in USER_DEFINED],
        **{f"`{name}`": [x for x in records if x["method"] == name] for name in OTHER_METHODS},
    }
    spans = {"all": (0, 9), "1e2 to 1e4": (0, 4), "1e5 to 1e6": (5, 6), "1e7 and up": (7, 9)}
    rows = [(name, *(summary(own, *x) for x in spans.values())) for name, own in groups.items()]
    return _table(("elements", *spans), rows)


def write_cells(records):
    header = "loss method dtype shape input threads microseconds ratio peer floor"
    rows = [
        (
            *(x["loss"], x["method"], x["dtype"], "x".join(map(str, x["shape"]))),
            *(x["variant"], x["threads"], f"{x['seconds']['symloss'] * 1e6:.1f}"),
            *(f"{x['ratio']:.2f}", x["fastest"], f"{x['floor']:.2f}"),
        )
        for x in sorted(records, key=lambda x: (x["loss"], x["method"], _elements(x)))
    ]
    with CELLS.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(), *rows])


def _chart(records):
    from matplotlib import figure, rc_context, ticker

    chart = figure.Figure(figsize=(8, 4.2), layout="constrained")
    axes = chart.subplots()
    kinds = [("value_and_grad", "#1b6ca8", "o", True), ("other methods", "#e08214", "^", False)]
    for label, colour, marker, fused in kinds:
        for at_floor in (False, True):
            own = [
                (_elements(x), x["ratio"])
                for x in records
                if (x["method"] == "value_and_grad") == fused
                and (x["floor"] <= grid.NEAR_FLOOR) == at_floor
            ]
            axes.plot(
                *zip(*own, strict=True),
                marker,
                color=colour,
                markerfacecolor="none" if at_floor else colour,
                label=label + ", at the memory floor" * at_floor,
            )
    axes.axhline(1, color="black", linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="elements", ylabel="speed over the fastest peer")
    ticks = [2.0**power for power in range(-4, 7)]
    axes.yaxis.set(major_locator=ticker.FixedLocator(ticks), major_formatter="{x:g}×")
    axes.minorticks_off()
    axes.grid(axis="y", color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(loc="outside upper center", ncols=2, frameon=False)
    with rc_context({"svg.hashsalt": "symloss", "svg.fonttype": "none"}):
        chart.savefig(CHART, metadata={"Date": None})
