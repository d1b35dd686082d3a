"""The check of the layers, on small trees of C files."""

import pytest

from tools.check_layers import find_faults
from tools.stage import run


@pytest.fixture(params=["-fno-lto", "-flto"])
def faults_of(request, tmp_path):
    """faults_of({"store/a": "b c"}) checks a src/store/a.c whose f_a calls f_b and f_c."""
    def check(files):
        for name, callees in files.items():
            source = tmp_path / "src" / f"{name}.c"
            source.parent.mkdir(parents=True, exist_ok=True)
            calls = "".join(f"void f_{callee}(void); f_{callee}();" for callee in callees.split())
            source.write_text(f"void f_{source.stem}(void) {{ {calls} }}\n")
            run("gcc", request.param, "-c", source, "-o", source.with_suffix(".o"))
        return find_faults(tmp_path, tmp_path)

    return check


def test_downward_calls_pass(faults_of):
    assert faults_of({
        "errand": "all", "api/all": "ui", "api/dashboard/ui": "json", "api/rest/json": "a",
        "store/a": "b of_the_server", "store/b": ""}) == []


def test_upward_and_sideways_calls_are_named(faults_of):
    assert faults_of({
        "api/all": "", "api/rest/json": "all", "api/sqs/send": "json", "errand": "",
        "util/low": "errand",
    }) == [
        "api/rest may not use api: src/api/rest/json.c uses f_all of src/api/all.c",
        "api/sqs may not use api/rest: src/api/sqs/send.c uses f_json of src/api/rest/json.c",
        "util may not use errand.c: src/util/low.c uses f_errand of src/errand.c"]


def test_each_circle_is_named(faults_of):
    faults = faults_of(
        {"queue/a": "b", "queue/b": "c", "queue/c": "a x", "store/x": "y", "store/y": "x"})
    assert sorted(sorted(line.strip() for line in fault.splitlines()) for fault in faults) == [
        ["a circle:", "src/queue/a.c uses f_b of src/queue/b.c",
         "src/queue/b.c uses f_c of src/queue/c.c", "src/queue/c.c uses f_a of src/queue/a.c"],
        ["a circle:", "src/store/x.c uses f_y of src/store/y.c",
         "src/store/y.c uses f_x of src/store/x.c"]]


def test_a_file_outside_the_layers_is_named(faults_of):
    assert faults_of({"extra": "", "new/a": ""}) == [
        "src/extra.c is in no layer of tools/check_layers.py",
        "src/new/a.c is in no layer of tools/check_layers.py"]
