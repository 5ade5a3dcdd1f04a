"""Forecasts: from traces that are built here, and from native runs under the real tracer."""

import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
import tomli

from .. import rig
from ..enclaves import signed_template


def test_the_template_runs_python(release, tmp_path):
    Path("data").mkdir()
    shutil.copy(rig.ROOT / "examples/python/job.py", tmp_path)
    signed_template(release, tmp_path, "--", "/usr/bin/python3", "job.py", "50", "1")
    done = release.run(["gramine-sgx", "app"], tmp_path, check=True, timeout=120)
    assert done.stdout == "(50, 23325)\nLinux\n"


def test_the_template_runs_a_program_that_spills_to_temporary_files(release, tmp_path):
    signed_template(release, tmp_path, "--", "sh", "-c", "seq 20000 | sort | wc -l")
    assert release.run(["gramine-direct", "app"], tmp_path, timeout=120).stdout == "20000\n"


@pytest.mark.parametrize(
    ("script", "mount_type"),
    [
        ("exec sort -S 64K --parallel=1 -u INPUT", "tmpfs"),
        ('t=$(mktemp); sort -u INPUT > "$t"; cat "$t"; rm "$t"', "encrypted"),
    ],
    ids=["one process", "several"],
)
def test_temporary_files_are_safe_beside_an_input_in_tmp(release, tmp_path, script, mount_type):
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as words:
        words.write("b\na\n" * 5000)
        words.flush()
        script = "unset TMPDIR; " + script.replace("INPUT", words.name)
        signed_template(release, tmp_path, "--", "sh", "-c", script)
        done = release.run(["gramine-sgx", "app"], tmp_path, check=True, timeout=120)
    assert done.stdout == "a\nb\n"
    manifest = tomli.loads((tmp_path / "app.manifest").read_text())
    type_by_path = {mount["path"]: mount.get("type") for mount in manifest["fs"]["mounts"]}
    assert type_by_path["/tmp"] == mount_type
    assert not manifest["sgx"].get("allowed_files")


@pytest.mark.packages("redis-server")
def test_the_template_runs_redis(release, tmp_path):
    load = ["--port", "16381", "--load", "redis-benchmark -p 16381 -t set,get -n 500"]
    server = shlex.split('redis-server --bind 127.0.0.1 --port 16381 --save ""')
    signed_template(release, tmp_path, *load, "--", *server)
    release.record(tmp_path, "--once", "--timeout", "60", *load, "--", "gramine-sgx", "app")
    assert release.explain(tmp_path)["load"]["sgx"]["requests"] == 1000


@pytest.mark.parametrize(
    ("example", "arguments"),
    [("small_writes", "5000"), ("trusted_reads", "5000"), ("forking", "3"), ("healthy", "1000")],
)
def test_the_forecast_ocalls_are_gramines(release, example, arguments):
    folder = release.example(example)
    truth = release.ledger(["gramine-sgx", example, arguments], folder)
    argv = [rig.SGXPROF, "record", "--passes", "trace", "--", f"./{example}", arguments]
    release.run(argv, folder, emulated=False, check=True)
    assert release.explain(folder)["counts"]["ocalls"] == pytest.approx(truth["ocalls"], rel=0.15)
