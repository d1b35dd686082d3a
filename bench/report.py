"""Turns results into Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Rows = Mapping[str, Mapping[str, Any]]

VERDICTS = {True: "met", False: "**unmet**", None: "not measured"}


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
        [name, *(_with_spread(column["values"].get(name)) for column in columns)]
        for name in names
    ))


def _conditions(rows: Rows) -> str:
    """Rows may come from several runs, so say which were measured how."""
    runs: dict[str, list[str]] = {}
    versions: dict[str, None] = {}
    for name, row in rows.items():
        how = f"{row['machine']}; commit {row['commit']}; {row['scale']}"
        runs.setdefault(how, []).append(name)
        versions.update(dict.fromkeys(" ".join(pair) for pair in row["versions"].items()))
    lines = [f"{', '.join(names)}: {how}" for how, names in runs.items()]
    return "".join(f"- {line}\n" for line in [*lines, ", ".join(versions)])


def markdown(rows: Rows) -> str:
    parts = ["Medians, with the lowest and highest round in brackets.\n", _conditions(rows)]
    parts += ["### Targets\n", targets(rows)]
    for row in rows.values():
        parts += [f"### {row['title']}\n", figures(row)]
    return "\n".join(parts)
