"""Turns results into Markdown."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Rows = Mapping[str, Mapping[str, Any]]

VERDICTS = {True: "met", False: "**unmet**", None: "not measured"}
PAGE_WIDTH = 115

# For a system that would mislead under its bare name.
LABELS = {"PgQue": "PgQue (a log with a cursor)"}


def number(value: float) -> str:
    """Three significant digits, or a whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _with_spread(value: Mapping[str, Any] | None) -> str:
    if not value:
        return ""
    median, low, high = (number(value[key]) for key in ("median", "low", "high"))
    return median if low == high else f"{median} ({low}–{high})"


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "".join(
        "| " + " | ".join(cells) + " |\n" for cells in (header, ["---"] * len(header), *lines))


def targets(rows: Rows) -> str:
    return _table(["Work", "Measure", "Result", "Target", "Verdict"], (
        [
            "" if index else row["title"], target["label"], _with_spread(target["value"]),
            f"{target['relation']} {number(target['bound'])}", VERDICTS[target["met"]],
        ]
        for row in rows.values() for index, target in enumerate(row["targets"])
    ))


def figures(row: Mapping[str, Any]) -> str:
    columns = row["figures"]
    names = dict.fromkeys(name for column in columns for name in column["values"])
    return _table(["", *(column["label"] for column in columns)], (
        [LABELS.get(name, name), *(_with_spread(column["values"].get(name)) for column in columns)]
        for name in names
    ))


def _conditions(rows: Rows) -> str:
    """Rows may come from several runs, so say which were measured how."""
    runs: dict[str, list[str]] = {}
    versions: dict[str, None] = {}
    for name, row in rows.items():
        how = f"on {row['machine']}, at commit {row['commit']}, in {row['scale']}"
        runs.setdefault(how, []).append(f"`{name}`")
        versions.update(dict.fromkeys(" ".join(pair) for pair in row["versions"].items()))
    largest = max(runs, key=lambda how: len(runs[how]))
    sentences = [f"`make bench` measured these {largest}."]
    sentences += [
        f"It measured {', '.join(names)} separately, {how}."
        for how, names in runs.items() if how != largest]
    sentences += [
        f"The servers and their clients shared that machine. Versions: {', '.join(versions)}.",
        "Figures are medians, with the lowest and highest round in brackets.",
        "[The benchmark](benchmark.md) describes each system and each table.",
    ]
    return textwrap.fill(" ".join(sentences), PAGE_WIDTH, break_on_hyphens=False) + "\n"


def markdown(rows: Rows) -> str:
    """Sections that go into docs/performance.md as they are, with snapshot.svg beside it."""
    parts = ["## Results\n", _conditions(rows)]
    for name, row in rows.items():
        parts.append(f"### {row['title']}\n")
        if row.get("note"):
            parts.append(f"{row['note']}\n")
        parts.append(figures(row))
        if name == "snapshot" and row["series"]:
            parts.append("![Jobs a second as jobs pass under an old snapshot](snapshot.svg)\n")
    return "\n".join(parts)
