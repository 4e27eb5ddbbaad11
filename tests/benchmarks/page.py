"""The figures of docs/performance.md, and its chart. The text around them is left as it is."""

import math
import re
from pathlib import Path

import grid
from cells import COLUMNS, LANDMARKS, OTHER_METHODS, POWERS, USER_DEFINED, VARIANTS
from limits import Figure
from peers import PEERS

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
CHART = PAGE.parent / "images" / "performance.svg"


def write(results):
    """Replace what lies between `<!-- name -->` and `<!-- end -->`, for each part that was run."""
    parts = {"machine": results["machine"]}
    if records := results.get("cells"):
        parts |= {"targets": targets(records), "factors": _factors(records)}
        parts["losing"] = _cells([x for x in records if grid.loses(x)]) or "None."
        parts |= {"landmarks": _landmarks(records), "cells": _cells(records)}
        _chart(records)
    if figures := results.get("limits"):
        parts["limits"] = figure_table([Figure(**x) for x in figures])
    parts |= {name: f"```text\n{text}```" for name, text in results["sections"].items()}
    page = PAGE.read_text(encoding="utf-8")
    for name, text in parts.items():
        start, end = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL).span(1)
        page = f"{page[:start]}\n{text}\n\n{page[end:]}"
    PAGE.write_text(page, encoding="utf-8")


def _table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def figure_table(figures):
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
        what = "slower than a peer" if goal == 1 else "below 2× and not within 1.25× of the floor"
        figures.append(Figure(f"… cells {what}", f"{losing} of {len(own)}", "none", not losing))
        if exempt := sum(x["ratio"] < goal for x in own) - losing:
            figures.append(Figure("… cells below 2×, but at the floor", str(exempt)))
    return figure_table(figures)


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


def _factors(records):
    def columns(record):
        return record["shape"][-1] if record["has_rows"] else 0

    groups = {
        "elementwise losses": [x for x in records if not x["has_rows"]],
        **{
            f"K = {low}" if low == high else f"K from {low:,} to {high:,}": [
                x for x in records if low <= columns(x) <= high
            ]
            for low, high in COLUMNS
        },
        **{
            f"about 1e{power} elements": [
                x for x in records if 10 ** (power - 0.5) <= _elements(x) < 10 ** (power + 0.5)
            ]
            for power in (*POWERS, 8)
        },
        **{name: [x for x in records if x["dtype"] == name] for name in ("float32", "float64")},
        **{name: [x for x in records if x["variant"] == name] for name in VARIANTS},
        "one thread": [x for x in records if x["threads"] == 1],
        "all threads": [x for x in records if x["threads"] > 1],
        "user-defined losses": [x for x in records if x["loss"] in USER_DEFINED],
    }
    rows = [
        (name, str(len(own)), f"{grid.mean_ratio(own):.1f}×", f"{min(map(_ratio, own)):.1f}×")
        for name, own in groups.items()
        if own
    ]
    return _table(("cells of any method with", "count", "geometric mean", "least"), rows)


def _ratio(record):
    return record["ratio"]


def _cells(records):
    header = "loss", "method", "dtype", "shape", "input", "threads", "µs", "ratio", "peer", "floor"
    rows = [
        (
            *(x["loss"], x["method"], x["dtype"], _shape(x)),
            *(x["variant"], str(x["threads"]), f"{x['seconds']['symloss'] * 1e6:,.1f}"),
            *(f"{x['ratio']:.2f}", x["fastest"], f"{x['floor']:.2f}"),
        )
        for x in sorted(records, key=lambda x: (x["loss"], x["method"], _elements(x)))
    ]
    return _table(header, rows) if rows else ""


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
