"""What is said of a program that was running already, by `record --pid`, `top` and `serve`."""

import contextlib
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.collectors.running.enclave import RunningEnclave
from sgxprof.collectors.runtimes.gramine import outside_counters
from sgxprof.collectors.runtimes.gramine.layout import Layout
from sgxprof.core.facts import Counters, Load, Log, Run
from sgxprof.core.timeline import Ending, ThreadEnd
from sgxprof.tools.reports import advice_wording, headline_wording
from sgxprof.tools.workflows import top

from ..builders import recording

SERVING = {"ppoll": 386, "recvmsg": 386, "sendmsg": 386}


def observed(threads, syscalls, has_free_slot=True):
    """Explain 10 s of threads that used next to no CPU. Each is a state and its quiet seconds."""
    ends = [
        ThreadEnd(pid=1, state=state, quiet_s=quiet_s, cpu_share=0.005)
        for state, quiet_s in threads
    ]
    ocalls = sum(syscalls.values()) if syscalls else 1000
    counters = Counters(pid=1, eenter=ocalls, eexit=ocalls, aex=0, sync_signals=0, async_signals=0)
    timed = Run(
        pass_name="timing",
        role="timed",
        wall_s=10,
        cpu_s=0.05,
        load=Load(ready_s=None),
        log=Log(counters=[counters]),
        ending=Ending(age_s=10, threads=ends, has_free_slot=has_free_slot),
    )
    made = recording(10)
    made.facts.window = "load"
    made.facts.options = {"--pid": "1"}
    made.facts.profiles = {}
    made.facts.runs = [timed]
    if syscalls:
        made.facts.runs.append(Run(pass_name="syscalls", syscalls=syscalls))
    return explain(made)


@pytest.mark.parametrize(
    ("state", "threads", "syscalls"),
    [
        ("working", [("io", 0.001)], SERVING),
        ("working", [("sleep", 0.001)], SERVING),
        ("working", [("running", 0.001), ("lock", 10)], SERVING),
        ("working", [("io", 2.5)], {"recvmsg": 3, "sendmsg": 3}),
        ("waiting_for_input", [("io", 6), ("helper", 0.001)], SERVING),
        ("waiting_for_input", [("io", 0.05)], {"ppoll": 100, "gettimeofday": 300}),
        ("waiting_for_input", [("io", 0.05)], {"ppoll": 100, "sendmsg": 100}),
        ("waiting_for_input", [("io", 10)], None),
        ("deadlocked", [("lock", 3), ("sleep", 0.01)], SERVING),
    ],
)
def test_a_server_works_as_long_as_it_receives_and_sends(state, threads, syscalls):
    result = observed(threads, syscalls)
    assert result.verdict.state == state
    assert ("not at work" in advice_wording.closing_words(result)) == (state != "working")
    assert ("stuck" in headline_wording.stopped_threads_title(result)) == (state != "working")


def test_a_server_that_answers_is_not_out_of_threads():
    result = observed([("io", 0.001), ("lock", 10)], SERVING, has_free_slot=False)
    assert result.verdict.state == "working"


def test_without_the_kinds_of_ocall_a_timer_is_not_ruled_out():
    assert "or only woken by a timer" in observed([("io", 0.001)], None).verdict.text


def test_a_range_of_time_is_not_called_a_load():
    whole = observed([("io", 0.001)], SERVING)
    assert headline_wording.headline(whole).startswith("gramine-sgx app was observed for")
    assert headline_wording.headline(replace(whole, load={})).startswith("This part of the run")


def test_top_shows_no_arguments(monkeypatch):
    def inspect(process):
        if process.pid != os.getpid():
            return None
        command = ["gramine-sgx", "app", "--password", "hunter2"]
        return RunningEnclave(
            pid=process.pid, command=command, size_bytes=None, runtime="gramine-sgx"
        )

    monkeypatch.setattr(top.Unknown, "inspect", inspect)
    monkeypatch.setattr(top.tracing, "has_tracepoints", lambda: False)
    with contextlib.closing(top.watch(0.01, None)) as activities:
        (row,) = next(activities).enclaves
    assert row.command == "gramine-sgx app (redacted)"


def test_the_exporter_keeps_only_the_symbols_that_it_reads(monkeypatch):
    symbols = {"async_exit_pointer": (16, 8), "sgx_ocall_read": (32, 8)}
    whole = Layout(loader=Path("loader"), entry=0, symbols=symbols, offsets={})
    monkeypatch.setattr(outside_counters.Install, "of_loader", lambda *_: True)
    monkeypatch.setattr(Layout, "of", lambda *_: whole)
    file = outside_counters._LoaderFile(device=0, inode=0, changed_ns=0, pid=1, path=whole.loader)
    assert outside_counters._layout_of(file).symbols == {"async_exit_pointer": (16, 8)}
