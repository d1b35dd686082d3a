"""What unique keys, groups and tenants cost."""

from bench.arena import Arena, interleave
from bench.results import Findings, ratios
from bench.systems import ERRAND, PAYLOAD, Errand, Steps
from bench.throughput import cycle_rate, trials_of


class Labelled(Errand):
    """Gives each job one of so many values of an option of enqueue, chosen at random."""

    empty = f"{Errand.empty}, errand._key, errand._slot, errand._turn"
    unfinished = f"SELECT ({Errand.unfinished}) + count(*) FROM errand._waiting"

    def __init__(self, name: str, option: str, values: int) -> None:
        super().__init__(name, ERRAND.keep_completed)
        self.option = option
        self.values = values

    def single(self) -> Steps:
        plain = super().single()
        return Steps(
            f"\\set label random(1, {self.values})\n"
            f"SELECT errand.enqueue({self.queue}, :payload, {self.option} => :label);",
            plain.claim, plain.complete)

    def jobs(self, count: int) -> str:
        if self.option == "unique_key":
            # A queue is filled by repeating one batch, whose keys would collide.
            return super().jobs(count)
        entries = (f'{{"payload":{PAYLOAD},"{self.option}":"{1 + n % self.values}"}}'
                   for n in range(count))
        return "[" + ",".join(entries) + "]"


def keys(arena: Arena) -> Findings:
    """Enqueue, claim and complete with a unique key or a group, 8 clients"""
    ours = [Labelled("a unique key", "unique_key", 2**62), Labelled("100 groups", "group_key", 100)]
    samples = interleave(
        arena.scale.many_rounds, trials_of(arena, [*ours, *arena.among("pgmq")], cycle_rate))
    findings = Findings(note="pgmq's jobs have neither.")
    findings.rates(samples, "pgmq")
    for system in ours:
        findings.at_least(f"{system.name} / pgmq", ratios(samples, system.name, "pgmq"), 1.9)
    return findings


def tenants(arena: Arena) -> Findings:
    """Enqueue, claim and complete with tenants, 8 clients"""
    shared = [Labelled(f"{count:,} tenants", "tenant", count) for count in (100, 100_000)]
    samples = interleave(arena.scale.many_rounds, trials_of(arena, [ERRAND, *shared], cycle_rate))
    findings = Findings()
    findings.figure("jobs/s", samples)
    for system in shared:
        findings.at_least(f"{system.name} / none", ratios(samples, system.name, ERRAND.name), 0.7)
    return findings
