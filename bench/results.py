"""What a row of the benchmark finds: figures, and targets held against them."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

# Each system's samples. Those at one index were taken in the same round.
Samples = dict[str, list[float]]


def spread(values: Sequence[float]) -> dict[str, Any]:
    return {
        "median": statistics.median(values), "low": min(values), "high": max(values),
        "samples": list(values),
    }


def ratios(samples: Samples, ours: str, theirs: str) -> list[float]:
    """Round by round, so that the machine's drift cancels. Empty if one did not run."""
    return [a / b for a, b in zip(samples.get(ours, []), samples.get(theirs, []))]


def percentile(values: Sequence[float], percent: int) -> float:
    """The nearest rank."""
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)]


@dataclass
class Findings:
    figures: list[dict[str, Any]] = field(default_factory=list)
    targets: list[dict[str, Any]] = field(default_factory=list)
    series: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    note: str = ""  # a sentence to go above the figures

    def figure(self, label: str, samples: Samples) -> None:
        values = {name: spread(values) for name, values in samples.items() if values}
        self.figures.append({"label": label, "values": values})

    def rates(self, samples: Samples, baseline: str) -> None:
        """Jobs a second, and each as a multiple of the baseline's if that ran."""
        self.figure("jobs/s", samples)
        if baseline in samples:
            self.figure(
                f"times {baseline}", {name: ratios(samples, name, baseline) for name in samples})

    def at_least(self, label: str, values: Sequence[float], bound: float) -> None:
        self._target(label, values, "at least", bound)

    def at_most(self, label: str, values: Sequence[float], bound: float) -> None:
        self._target(label, values, "at most", bound)

    def faster(self, samples: Samples, rival: str, bound: float) -> None:
        self.at_least(f"errand / {rival}", ratios(samples, "errand", rival), bound)

    def _target(self, label: str, values: Sequence[float], relation: str, bound: float) -> None:
        """With no values, the target is neither met nor unmet."""
        measured = spread(values) if values else None
        met = None
        if measured:
            median = measured["median"]
            met = median >= bound if relation == "at least" else median <= bound
        self.targets.append(
            {"label": label, "relation": relation, "bound": bound, "value": measured, "met": met})
