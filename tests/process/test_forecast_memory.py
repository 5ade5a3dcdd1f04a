"""A forecast's table of memory, from native runs of a program with planted sizes."""

import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.host import native_trace
from sgxprof.core.units import KIB, MIB, manifest_size

from .. import rig
from ..commands import record

pytestmark = pytest.mark.skipif(native_trace.problem() is not None, reason="needs ptrace")


def build(path, *options):
    source = rig.ROOT / "tests/programs/native_memory.c"
    flags = ["-O1", "-g", "-pthread", "-fno-optimize-sibling-calls"]
    subprocess.run(["cc", *flags, *options, "-o", path, source], check=True)
    return path


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("native") / "app")


@pytest.fixture
def forecast(cli, program):
    def run(*arguments, options=("--passes=trace,memory",)):
        done = record("--memory", *options, "--", str(program), *arguments)
        assert done.returncode == 0, done.stderr
        return cli("explain", "--format=json").json

    return run


def of_kind(memory, kind):
    return [owner for owner in memory["owners"] if owner["kind"] == kind]


def function_of(owner):
    return owner["culprits"][0]["function"]


def test_the_owners_at_the_peak_have_their_functions_and_their_later_use(forecast):
    memory = forecast()["memory"]
    table, pool, heap, scratch = memory["owners"][:4]
    assert (function_of(table), table["bytes"]) == ("map_table", 96 * MIB)
    assert table["touched_bytes"] == 24 * MIB
    assert (function_of(pool), pool["kind"], pool["bytes"]) == ("reserve_pool", "mapping", 64 * MIB)
    assert pool["touched_bytes"] == 0
    assert (function_of(heap), heap["kind"]) == ("load_rows", "heap")
    assert heap["touched_bytes"] == pytest.approx(32 * MIB, rel=0.01)
    assert (function_of(scratch), scratch["bytes"]) == ("map_scratch", 16 * MIB)
    assert of_kind(memory, "runtime")
    assert memory["unaccounted_bytes"] == 0


def test_the_table_the_forecast_and_the_template_agree_on_a_block_that_is_copied(forecast):
    result = forecast("realloc")
    memory, summary = result["memory"], result["forecast"]
    assert memory["owners"][0]["bytes"] == pytest.approx(100 * MIB, rel=0.01)
    assert summary["peak_bytes"] == memory["peak_bytes"]
    assert summary["enclave_bytes"] == memory["enclave_bytes"] == 512 * MIB
    size = manifest_size(memory["enclave_bytes"])
    assert f'sgx.enclave_size = "{size}"' in Path(summary["template"]).read_text()


def test_a_thread_that_has_ended_keeps_what_it_used_of_its_stack(forecast):
    (stacks,) = of_kind(forecast("ended")["memory"], "stack")
    used_bytes = {part["name"]: part["touched_bytes"] for part in stacks["parts"]}
    assert used_bytes["thread 1"] >= 100 * KIB


def test_the_template_has_no_arenas(forecast):
    memory = forecast("threads")["memory"]
    assert not of_kind(memory, "arena")
    (heap,) = of_kind(memory, "heap")
    assert heap["bytes"] == pytest.approx(12 * MIB, rel=0.05)
    assert function_of(heap) == "cache_in_thread"
    assert heap["allocated_bytes"] == pytest.approx(12 * MIB, rel=0.25)  # It is sampled.
    assert not any("_heap" in part["name"] for part in of_kind(memory, "file")[0]["parts"])


@pytest.mark.parametrize(
    ("settings", "arenas"),
    [
        ('sgx.enclave_size = "1G"', 3),
        ('sgx.enclave_size = "1G"\nloader.env.MALLOC_ARENA_MAX = "2"', 1),
        ('sgx.enclave_size = "256M"', 2),
    ],
)
def test_a_manifest_sets_the_stacks_and_the_arenas(forecast, settings, arenas):
    Path("app.manifest").write_text(
        f'libos.entrypoint = "/app"\nsys.stack.size = "512K"\n{settings}'
    )
    options = ("--passes=trace,memory", "--manifest=app.manifest")
    memory = forecast("threads", options=options)["memory"]
    (stacks,) = of_kind(memory, "stack")
    assert (stacks["count"], stacks["bytes"]) == (4, 4 * 512 * KIB + 3 * 4 * KIB)
    (found,) = of_kind(memory, "arena")
    assert (found["count"], found["bytes"]) == (arenas, arenas * 64 * MIB)
    assert memory["unaccounted_bytes"] == 0


def test_a_static_programs_own_reservation_is_told_from_an_arena(cli):
    build(Path("app"), "-static")
    assert record("--passes=memory", "--", "./app").returncode == 0
    pool = cli("explain", "--format=json").json["memory"]["owners"][1]
    assert (function_of(pool), pool["bytes"]) == ("reserve_pool", 64 * MIB)
    assert record("--passes=memory", "--", "./app", "threads").returncode == 0
    assert cli("explain", "--format=json").json["memory"]["peak_bytes"] < 64 * MIB


def test_a_child_holds_what_its_parent_had_mapped(forecast):
    memory = forecast("fork")["memory"]
    parent, child = memory["processes"]
    assert memory["process"] == 2
    assert [function_of(owner) for owner in child["owners"][:2]] == ["map_table", "load_rows"]
    assert child["peak_bytes"] - parent["peak_bytes"] == pytest.approx(32 * MIB, rel=0.01)


def test_a_program_that_may_run_only_once_has_its_table_too(cli, program):
    done = record("--memory", "--", "sh", "-c", f"echo >> log; exec {program}")
    assert done.returncode == 0, done.stderr
    assert Path("log").read_text() == "\n"
    assert function_of(cli("explain", "--format=json").json["memory"]["owners"][0]) == "map_table"
