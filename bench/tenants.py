"""What sharing a queue among tenants costs."""

from functools import partial

from bench.arena import Arena, interleave
from bench.results import Findings, ratios
from bench.systems import ERRAND, PAYLOAD, Errand, Steps
from bench.throughput import cycle_rate, on_fresh

TENANTS = (100, 100_000)


class WithTenants(Errand):
    """Each job is for one of so many tenants, chosen at random."""

    def __init__(self, tenants: int) -> None:
        super().__init__(f"{tenants:,} tenants", ERRAND.keep_completed)
        self.tenants = tenants

    def single(self) -> Steps:
        plain = super().single()
        return Steps(
            f"\\set tenant random(1, {self.tenants})\n"
            f"SELECT errand.enqueue({self.queue}, :payload, tenant => :tenant);",
            plain.claim, plain.complete)

    def jobs(self, count: int) -> str:
        entries = (f'{{"payload":{PAYLOAD},"tenant":"{1 + n % self.tenants}"}}'
                   for n in range(count))
        return "[" + ",".join(entries) + "]"


def tenants(arena: Arena) -> Findings:
    """Enqueue, claim and complete with tenants, 8 clients"""
    shared = [WithTenants(count) for count in TENANTS]
    samples = interleave(arena.scale.many_rounds, {
        system.name: partial(on_fresh, arena, system, cycle_rate) for system in [ERRAND, *shared]})
    findings = Findings()
    findings.figure("jobs/s", samples)
    for system in shared:
        findings.at_least(f"{system.name} / none", ratios(samples, system.name, ERRAND.name), 0.7)
    return findings
