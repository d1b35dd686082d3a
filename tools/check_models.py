"""`make test-models`: checks the Promela models in tests/models with spin.

Each model must pass a search of all its states.  Each name in it that begins
with WITHOUT_ is a switch that takes a step out of the protocol, and with that
defined the search must find a violation.  Some switch must break each property,
or it could be true only because the model never comes near it.

Arguments choose models by name.  Each check leaves its files in a folder of
build/models, where `./pan -r` replays a violation.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODELS = ROOT / "tests/models"

# Only assertions and deadlocks are checked.  Yields leave no partial orders to reduce.
PAN_FLAGS = ["-w", "-pipe", "-DSAFETY", "-DNOREDUCE", "-DMEMLIM=8192"]

# What pan says when it has left states out.  It may still report no errors.
CUT_SHORT = re.compile("max search depth too small|Search not completed|out of memory|MEMLIM")


def search(model: Path, switch: str) -> str:
    """Builds and runs the verifier, and returns all that it printed."""
    folder = ROOT / "build/models" / model.stem / (switch or "whole")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for source in (model, MODELS / "rows.h"):
        shutil.copy(source, folder)

    # A violation is found so soon that optimising would take longer than the search.
    for command in (
        ["spin", *([f"-D{switch}"] if switch else []), "-a", model.name],
        ["gcc", "-O0" if switch else "-Og", *PAN_FLAGS, "-o", "pan", "pan.c"],
        ["./pan", "-n", "-m100000", "-w22"],
    ):
        done = subprocess.run(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if done.returncode != 0:
            break
    return done.stdout


def proof(output: str) -> str | None:
    """The size of a search that was exhaustive and found nothing."""
    states = re.search(r"(\S+) states, stored", output)
    is_exhaustive = "Full statespace search" in output and not CUT_SHORT.search(output)
    if states and is_exhaustive and "errors: 0" in output:
        return f"holds in all {float(states[1]):,.0f} states"
    return None


def violation(output: str) -> str | None:
    """The property that failed.  A deadlock or an overflow in the model is not one."""
    failed = re.search(r"assertion violated +!\((\w+)\) ", output)
    return failed[1] if failed else None


def check(model: Path, switch: str) -> str | None:
    output = search(model, switch)
    result = violation(output) if switch else proof(output)
    verdict = f"fails, as it must: {result}" if switch else result
    name = f"{model.stem} {switch}"
    print(f"{name:<48}{verdict}" if result else f"{name:<48}WRONG\n{output}", flush=True)
    return result


def flaws(model: Path, broken: set[str | None]) -> list[str]:
    """Its properties that were not broken, and the functions in its comments that are gone."""
    text = model.read_text()
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.[ch]"))
    named = re.findall(r"(\w+)\(\)", "".join(re.findall(r"/\*.*?\*/", text, re.S)))
    properties = re.findall(r"assert\(!(\w+)\)", text)
    return [f"no switch breaks {name}" for name in properties if name not in broken] + [
        f"the C has no function {name}" for name in named if f"\n{name}(" not in source]


def main() -> int:
    chosen = [MODELS / f"{word}.pml" for word in sys.argv[1:]]
    models = chosen or sorted(MODELS.glob("*.pml"))
    checks = [(model, "") for model in models] + [
        (model, switch)
        for model in models
        for switch in sorted(set(re.findall(r"\bWITHOUT_\w+", model.read_text())))
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = dict(zip(checks, pool.map(lambda pair: check(*pair), checks)))
    found = [f"{model.stem}: {flaw}" for model in models for flaw in flaws(
        model, {result for (checked, _), result in results.items() if checked == model})]
    passed = [result is not None for result in results.values()]
    print(*found, f"{sum(passed)} of {len(passed)} checks passed", sep="\n")
    return 0 if passed and all(passed) and not found else 1


if __name__ == "__main__":
    sys.exit(main())
