"""`make test`: pg_regress, the isolation specs and pytest, with one total.

Arguments choose tests: sql/NAME.sql, tests/specs/NAME.spec, or anything that
pytest takes. With none, all run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from tools.cluster import Cluster
from tools.stage import ROOT, Stage

# For each kind of script, its driver in PGXS.
DRIVERS = {".sql": "regress/pg_regress", ".spec": "isolation/pg_isolation_regress"}
SETTINGS = {"fsync": "off", "max_prepared_transactions": 8}


def all_scripts() -> list[Path]:
    regress = [path for path in ROOT.glob("sql/*.sql") if not path.name.startswith("errand--")]
    return sorted(regress) + sorted(ROOT.glob("tests/specs/*.spec"))


def run_script(cluster: Cluster, script: Path, results: Path) -> bool:
    """Run one script in a fresh database, and compare with ../expected."""
    drivers = Path(cluster.stage.config("pgxs")).parent.parent / "test"
    output = results / script.name
    position = cluster.log_position()
    done = subprocess.run(
        [
            drivers / DRIVERS[script.suffix], f"--bindir={cluster.bindir}",
            f"--inputdir={script.parent.parent}", f"--outputdir={output}",
            "--load-extension=errand", script.stem,
        ],
        env={**cluster.environment(), "PG_REGRESS_DIFF_OPTS": "-u"},
        cwd=script.parent.parent, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
    )
    crashed = cluster.crashes(position)
    passed = done.returncode == 0 and not crashed
    print(f"{os.path.relpath(script)} {'ok' if passed else 'FAILED'}", flush=True)
    if not passed:
        diffs = output / "regression.diffs"
        print((diffs.read_text() if diffs.exists() else "") or done.stdout, flush=True)
    if crashed:
        print(cluster.log(position)[-8000:], flush=True)
        cluster.wait_ready()
    return passed


def run_scripts(stage: Stage, scripts: list[Path], results: Path) -> Counter[str]:
    with Cluster(stage, SETTINGS).start() as cluster:
        return Counter(
            "passed" if run_script(cluster, script, results) else "failed" for script in scripts
        )


def run_pytest(arguments: list[str], results: Path) -> Counter[str]:
    report = results / "pytest.xml"
    command = [sys.executable, "-m", "pytest", "-c", "tests/pytest.ini", f"--junitxml={report}"]
    with subprocess.Popen(command + arguments, cwd=ROOT) as process:
        try:
            process.wait()
        except KeyboardInterrupt:
            process.terminate()  # it stops its own servers
            process.wait()
            raise

    # A test that fails both itself and its teardown is listed twice.
    outcomes: dict[tuple[str | None, str | None], str] = {}
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        key, tags = (case.get("classname"), case.get("name")), {child.tag for child in case}
        if tags & {"failure", "error"}:
            outcomes[key] = "failed"
        else:
            outcomes.setdefault(key, "skipped" if "skipped" in tags else "passed")
    counts = Counter(outcomes.values())
    if process.returncode != 0 and not counts["failed"]:
        counts["failed"] = 1
    return counts


def main(arguments: list[str]) -> int:
    scripts = [Path(word).resolve() for word in arguments if Path(word).suffix in DRIVERS]
    for_pytest = [word for word in arguments if Path(word).suffix not in DRIVERS]
    if not arguments:
        scripts = all_scripts()
    if (for_pytest or not arguments) and not any(".py" in word for word in for_pytest):
        for_pytest.append("tests")
    os.environ.setdefault("ERRAND_FLAVOUR", "strict")

    counts: Counter[str] = Counter()
    with Stage() as stage:
        print(f"{stage.version}, {stage.flavour} build", flush=True)
        results = Path(tempfile.mkdtemp(prefix="results-", dir=ROOT / "build"))
        if scripts:
            counts += run_scripts(stage, scripts, results)
    keep_results = counts["failed"] > 0
    if for_pytest:
        counts += run_pytest(for_pytest, results)

    if keep_results:
        print(f"The scripts' output is in {os.path.relpath(results)}")
    else:
        shutil.rmtree(results)
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except RuntimeError as error:
        sys.exit(f"{error}\n0 passed, 1 failed")
