"""Runs that did not do their job: how that is noticed, and what the reports then say."""

from pathlib import Path

import pytest

from sgxprof.collectors.running import load_failures
from sgxprof.core import Recording
from sgxprof.core.facts import Diagnosis, Facts, Load, Requests, Run, ServerFailure, Skipped
from sgxprof.core.units import MIB

from ..builders import SAMPLES, saved, small_writes
from ..memory_builders import process, region, with_memory


@pytest.mark.parametrize(
    "as_printed",
    [str, lambda text: text.replace("\n", "\r\n"), lambda text: text.replace("\n", "\n   ")],
    ids=["plain", "crlf", "indented"],
)
@pytest.mark.parametrize(
    ("name", "sent", "failed"),
    [
        ("ab", 20, 10),
        ("ab-lengths", 20, 0),
        ("ab-dropped", 20, 5),
        ("ab-first-dropped", 20, 5),
        ("ab-all-dropped", 20, 20),
        ("wrk", 4000, 2000),
        ("hey", 20, 10),
        ("hey-refused", 4, 4),
        ("siege", 20, 10),
        ("h2load", 20, 10),
    ],
)
def test_real_output_of_load_generators(name, sent, failed, as_printed):
    text = (SAMPLES / "load-failures" / f"{name}.txt").read_text()
    assert load_failures.parse(as_printed(text)) == Requests(sent=sent, failed=failed)
    assert load_failures.parse(text * 2) == Requests(sent=2 * sent, failed=2 * failed)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "  90 requests in 1.00s, 1KB read\n  Socket errors: connect 1, read 9, write 0, timeout 5",
            Requests(sent=100, failed=10),
        ),
        (
            "Transactions:\t\t 8 hits\nSuccessful transactions:  7\nFailed transactions:\t 2",
            Requests(sent=10, failed=3),
        ),
        (
            "number of transactions actually processed: 97/100\n"
            "number of failed transactions: 3 (3.000%)\n - number of failed transactions: 3 (3.000%)",
            Requests(sent=100, failed=3),
        ),
        (
            "server 127.0.0.1:6379 handle error response: -OOM\n"
            "[RUN #1 100%,   1 secs]  0 threads:          50 ops,      50 (avg:  50) ops/sec",
            Requests(sent=50, failed=1),
        ),
        ("Error from server: OOM command not allowed", Requests(sent=0, failed=0, gave_up=True)),
        ("FATAL: `thread_run' function failed: x", Requests(sent=0, failed=0, gave_up=True)),
        ("WARNING: Could not fetch server CONFIG\nSET: 5.0 requests per second", None),
        ("    ignored errors:                      12     (1.20 per sec.)", None),
    ],
)
def test_other_reports_of_failures(text, expected):
    assert load_failures.parse(text) == expected


def recording(name, *, status=0, native_status=0, failed=None, native_failed=0, **facts):
    made = small_writes()
    for role, code, count in (("timed", status, failed), ("native", native_status, native_failed)):
        for run in made.runs_as(role):
            run.status = code
            if failed is not None:
                outcome = Requests(sent=1000, failed=count)
                run.load = Load(ready_s=0.1, requests=1000, outcome=outcome)
    for key, value in facts.items():
        setattr(made.facts, key, value)
    return saved(made, name)


@pytest.mark.parametrize(
    ("details", "reason"),
    [
        ({"status": 2}, "status 2, and natively with 0"),
        ({"status": 139, "native_status": 139}, "status 139 (SIGSEGV)"),
        ({"failed": 31}, "31 of 1,000 requests failed, and natively 0 of 1,000"),
        ({"failed": 1000, "native_failed": 1000}, "1,000 of 1,000 requests failed"),
    ],
)
def test_a_failed_run_gets_its_reason_and_no_figures(cli, details, reason):
    good, bad = recording("good"), recording("bad", **details)
    for report in ("text", "markdown"):
        text = cli("explain", bad, "--format", report).out
        assert reason in text.replace("\\", "").splitlines()[0]
        assert "saves about" not in text
    assert reason in cli("explain", bad, "--format", "html").out.split("<h1>")[1].split("</h1>")[0]
    result = cli("explain", bad, "--format", "json").json
    assert (result["causes"], result["advice"], result["overhead_s"]) == ([], [], None)
    assert reason in result["failed"]["reason"]
    for sides in ((good, bad), (bad, good), (bad, bad)):
        for metric in ("time", "ocalls"):
            outcome = cli("diff", *sides, "--fail-over", f"{metric}=1000")
            assert outcome.status == 1
            assert reason in outcome.out.splitlines()[0]


@pytest.mark.parametrize(
    "details",
    [
        {"status": 1, "native_status": 1},
        {"status": 3, "expected_status": 3},
        {"failed": 5},
        {"failed": 220, "native_failed": 200},
        {"is_unfinished": True},
    ],
)
def test_a_healthy_run_keeps_its_budget(cli, details):
    folder = recording("run", **details)
    result = cli("explain", folder, "--format", "json").json
    assert result["causes"]
    assert "failed" not in result
    assert result["failure"] is None
    assert cli("diff", folder, folder, "--fail-over", "ocalls=5").status == 0


def test_a_status_that_only_the_native_run_excuses_is_noted(cli):
    def warnings(name, **details):
        folder = recording(name, status=1, native_status=1, **details)
        return " ".join(cli("explain", folder, "--format", "json").json["warnings"])

    assert "status 1, as it does natively" in warnings("unstated")
    assert "status 1" not in warnings("stated", expected_status=1)


def test_loads_with_other_shares_of_failures_are_other_work(cli):
    sides = recording("a", failed=0), recording("b", failed=500, native_failed=500)
    assert cli("diff", *sides, "--fail-over", "time=1000").status == 1


def test_the_mend_follows_the_reason_and_stays_text(cli):
    diagnosis = Diagnosis(
        cause="<b>\x1b is not trusted",
        remedy="Edit it.",
        set={"sgx.max_threads": 64},
        add={"sgx.allowed_files": ['file:a"b']},
        is_confirmed=True,
    )
    folder = recording("run", status=1, diagnosis=diagnosis)
    text = cli("explain", folder).out
    assert text.startswith("Failed, because <b>\\x1b is not trusted. The program exited")
    assert "    sgx.max_threads = 64\n" in text
    assert '"file:a\\"b"' in text
    assert "<b>" not in cli("explain", folder, "--format", "html").out


def plain_recording(run, **facts):
    return saved(Recording(Facts(format=2, created="", runs=[run], **facts)), "run")


def test_a_server_that_was_never_ready(cli):
    ending = ServerFailure(kind="not_ready", status=1)
    run = Run(pass_name="probe", role="timed", wall_s=1, status=1, server_failure=ending)
    text = cli("explain", plain_recording(run, runtime="gramine-sgx", window="load")).out
    assert text.startswith("Failed. The server exited with status 1 before it was ready.\n")


@pytest.mark.parametrize(
    "ending",
    [
        {"is_unfinished": True},
        {"skipped": [Skipped(pass_name="trace", reason="the recording was interrupted")]},
    ],
    ids=["killed", "interrupted"],
)
def test_a_forecast_that_was_cut_short_has_no_figure(cli, ending):
    run = Run(pass_name="timing", role="timed", wall_s=1.8, status=0)
    folder = plain_recording(run, runtime="native", **ending)
    assert cli("explain", folder).out.startswith("No forecast. The recording was cut short")
    assert cli("explain", Path(folder), "--format", "json").json["wall_s"]["sgx"] is None


def short_of_memory(*, shortage, free_mib):
    made = process(region("mapping", 50, "main;make_holes"), free=20, refused=(32, "main;<load>"))
    made.peak.free_bytes = free_mib * MIB
    folder = recording("run", status=1, diagnosis=Diagnosis(shortage=shortage))
    with_memory(Recording.load(Path(folder)), made, enclave=128).save()
    return folder


@pytest.mark.parametrize("free_mib", [22, 70])
def test_the_refusal_follows_the_mend_and_names_fragmentation(cli, free_mib):
    folder = short_of_memory(shortage="enclave", free_mib=free_mib)
    text = cli("explain", folder).out
    assert "The enclave refused 32 MiB. The request came from <load>" in text
    assert "Its stack: main > <load>\n" in text
    assert f"The largest free gap was 20 MiB, of {free_mib} MiB free in all." in text
    assert ("fragmentation" in text) == (free_mib > 32)
    assert "make_holes" in text
    for format_ in ("markdown", "html"):
        page = cli("explain", folder, "--format", format_).out
        assert "The enclave refused 32 MiB" in page
        assert "<load>" not in page


def test_a_refusal_is_not_told_where_memory_is_not_the_cause(cli):
    assert "refused" not in cli("explain", short_of_memory(shortage=None, free_mib=22)).out


@pytest.mark.parametrize(
    ("ending", "has_failed"),
    [
        (ServerFailure(kind="unfinished", status=None), True),
        (ServerFailure(kind="under_load", status=1), True),
        (None, False),
    ],
)
def test_a_stopped_server_has_failed_only_if_its_load_was_not_served(cli, ending, has_failed):
    run = Run(
        pass_name="probe", role="timed", wall_s=1, stopped="interrupted", server_failure=ending
    )
    path = plain_recording(run, runtime="gramine-sgx", window="load")
    assert ("failed" in cli("explain", path, "--format", "json").json) == has_failed
