"""A next step is never the command that was just run, and keeps the user's options."""

import shlex

import pytest

from sgxprof.analyzers import explain
from sgxprof.core.facts import Skipped
from sgxprof.tools.commands.record import read_options
from sgxprof.tools.main import build_parser
from sgxprof.tools.workflows.recorded_options import public_options

from ..builders import add_profile, compute, profile, recording, saved, stack

SERVER = "--port 8080 --load 'wrk -c8 -d5s http://127.0.0.1:8080/'"


def options_of(line):
    words = shlex.split(line.removeprefix("sgxprof record"))
    return public_options(read_options(build_parser().parse_args(["record", *words])))


def recorded_with(line, **details):
    made = recording(3, **{"load_s": ()} | details)
    made.facts.options = options_of(f"{line} -- gramine-sgx app")
    return made


def steps(made):
    return {cause.id: cause.command for cause in explain(made).unjudged}


def test_a_release_build_is_sent_to_the_probe_and_without_that_to_a_debug_build():
    made = recorded_with(f"{SERVER} --native ./app --timeout 60 --yes", native_s=1)
    add_profile(made, "native_profile", profile(stack("main", 9), period_s=0.01))
    assert options_of(steps(made)["crypto"]) == made.facts.options
    made.facts.skipped = [Skipped(pass_name="probe", reason="the loader is stripped")]
    assert options_of(steps(made)["crypto"]) == made.facts.options | {"--debug-gramine": "PREFIX"}


@pytest.mark.parametrize("narrow", ["--once", "--passes timing,syscalls"])
def test_what_narrowed_the_recording_is_dropped(narrow):
    made = recorded_with(f"{narrow} --epc 93M", build="debug")
    assert steps(made)["crypto"] == "sgxprof record --epc 93M -- gramine-sgx app"


def test_a_pass_that_was_skipped_gives_its_own_remedy():
    made = recorded_with("--native ./app", build="debug", native_s=1)
    made.facts.skipped = [
        Skipped(
            pass_name="aex", reason="it could destroy sealed files", remedy="Add --scratch-mounts."
        )
    ]
    assert steps(made)["crypto"] == "Add --scratch-mounts."


def test_a_baseline_that_failed_is_not_asked_for_again():
    made = recorded_with("--native ./app", build="debug", aex=[compute(1)])
    made.facts.skipped = [
        Skipped(pass_name="native", reason="it exited with status 2", remedy="Check the command.")
    ]
    assert steps(made)["memory_encryption"] == "Check the command."


def test_a_stopped_run_is_not_sent_to_the_timeout_that_it_had():
    made = recorded_with("--timeout 3", timing={"stopped": "timeout"})
    made.facts.skipped = [Skipped(pass_name="probe", reason="the loader is stripped")]
    (note,) = (text for text in explain(made).warnings if "stuck" in text)
    assert note.endswith("sgxprof record --timeout 3 --debug-gramine PREFIX -- gramine-sgx app")


def test_more_repeats_are_more_than_there_were():
    made = recorded_with("--repeat 12 --native ./app", native_s=2.9)
    made.facts.runs *= 4
    made.facts.runs[2].wall_s = 4
    assert any("--repeat 24" in text for text in explain(made).warnings)


def test_an_emulated_recording_stays_emulated_unless_only_hardware_can_tell():
    made = recorded_with("--emulate", peak_mib=200)
    made.facts.forecast = True
    found = steps(made)
    assert found["crypto"].startswith("sgxprof record --emulate ")
    assert found["memory_encryption"].startswith("on a machine with SGX, sgxprof record")
    assert "--emulate" not in found["memory_encryption"]


def test_words_that_were_left_out_are_asked_for():
    made = recorded_with("--once --native 'TOKEN=abc ./app'", build="debug")
    assert steps(made)["crypto"].endswith("  # put your own words in place of (redacted)")


def test_another_runtime_gets_neither_gramines_commands_nor_its_costs(cli):
    made = recorded_with("", syscalls={"sendto": 40_000}, native_s=0.5, costs=None)
    made.facts.runtime, made.facts.command = "occlum", ["occlum", "run", "/bin/app"]
    made.facts.manifest, made.facts.enclave_bytes = None, 1 << 30
    result = explain(made)
    assert result.runtime == "occlum"
    assert any("OCALLs x 3.3 µs" in cause.evidence[0] for cause in result.causes)
    assert {"startup", "transitions"} <= {cause.id for cause in result.causes}
    text = cli("explain", saved(made, "occlum")).out
    assert "gramine" not in text.lower()
    assert "calibrate" not in text


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_failed_run_is_said_in_place_of_its_time(cli, form):
    made = recorded_with("", native_s=2.9)
    made.facts.runs[0].status = 3
    text = cli("explain", saved(made, "failed"), "--format", form).out
    assert text.count("exited with status 3") == 1
    assert "takes 3.00 s" not in text


def test_threads_that_nothing_has_shown_get_no_advice_on_arenas():
    made = recorded_with("--once", keys={"sgx.max_threads": 16})
    assert "malloc_arena_max" not in [piece.id for piece in explain(made).advice]
