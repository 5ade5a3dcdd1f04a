"""What is said when threads ended, and their counters with them, under `record --pid`."""

import os
import threading
import time

import msgspec
import pytest

from sgxprof.analyzers import explain
from sgxprof.collectors.probing.unread_work import UnreadWorkMeter
from sgxprof.collectors.running.proc_files import thread_ids
from sgxprof.core.facts import Counters, Load, Log, Run, UnreadWork
from sgxprof.tools.reports import detail_wording, headline_wording

from ..builders import recording

MUCH = UnreadWork(cpu_s=0.6, cpu_share=0.4, is_much=True)
LITTLE = UnreadWork(cpu_s=0.015, cpu_share=0.01, is_much=False)
HOST_CALLS = {"futex": 9000, "read": 5000}


def observed(unread, *, syscalls=None, manifest=None, ocalls=8000):
    counters = Counters(pid=1, eenter=ocalls, eexit=ocalls, aex=0, sync_signals=0, async_signals=0)
    made = recording(5)
    made.facts.window = "load"
    made.facts.options = {"--pid": "1", "--duration": "5"}
    made.facts.profiles = {}
    made.facts.manifest = manifest or {}
    made.facts.runs = [
        Run(
            pass_name="timing",
            role="timed",
            wall_s=5,
            cpu_s=1.5,
            load=Load(ready_s=None, requests=200),
            log=Log(counters=[counters]),
            unread=unread,
        )
    ]
    if syscalls:
        made.facts.runs.append(Run(pass_name="syscalls", syscalls=syscalls))
    return made


def lines(result, title):
    return " ".join(detail_wording.details(result, max_items=4)[title])


def test_the_meter_finds_the_time_of_a_thread_that_came_and_went():
    def work():
        while time.thread_time() < 0.1:
            pass

    meter = UnreadWorkMeter()
    meter.read_cpu(os.getpid())
    meter.zero()
    assert not meter.read().is_much
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    # The kernel lists a thread for a moment after it has been joined.
    while thread.native_id in thread_ids(os.getpid()):
        time.sleep(0.001)
    meter.read_cpu(os.getpid())
    assert meter.read().cpu_s > 0.05
    assert meter.read().is_much


def test_counts_that_lack_much_are_called_a_lower_bound_everywhere():
    result = explain(observed(MUCH))
    assert "only a lower bound" in headline_wording.headline(result)
    (alarm,) = headline_wording.alarms(result)
    assert "0.60 s of CPU time (40%) went unread" in alarm
    assert alarm.endswith("sgxprof record --duration 5 -- gramine-sgx app")
    assert lines(result, "Counts").startswith("at least 8,000 OCALLs, at least 0 AEXs, at least 0")
    assert lines(result, "Per request").startswith("at least 40.00 OCALLs")
    bound = msgspec.to_builtins(result.counts)["lower_bound"]
    assert bound["of"] == ["ocalls", "aex", "traps"]
    assert bound["unread_cpu_s"] == 0.6


def test_no_cause_is_ruled_out_by_such_counts():
    causes = {"transitions", "emulation", "interrupts"}
    assert causes <= set(explain(observed(None, ocalls=5)).negligible)
    result = explain(observed(MUCH, ocalls=5))
    assert causes <= {cause.id for cause in result.unjudged}
    assert not causes & set(result.negligible)


def test_the_hosts_system_calls_stand_in_for_the_lost_ocalls():
    result = explain(observed(MUCH, syscalls=HOST_CALLS))
    assert lines(result, "Counts").startswith("about 14,000 OCALLs, at least 0 AEXs")
    assert result.per_request["ocalls"] == 70
    assert result.counts.lower_bound.of == ["aex", "traps"]


@pytest.mark.parametrize(
    "made",
    [
        observed(LITTLE, syscalls=HOST_CALLS),
        observed(MUCH, syscalls={"read": 100}),
        observed(MUCH, syscalls=HOST_CALLS, manifest={"sgx": {"insecure__rpc_thread_num": 2}}),
    ],
    ids=["little is lost", "the host saw fewer", "exitless workers made the calls"],
)
def test_the_hosts_system_calls_do_not_replace_a_better_count(made):
    assert lines(explain(made), "Counts").startswith("at least 8,000 OCALLs")


def test_a_small_loss_is_sized_in_a_note():
    result = explain(observed(LITTLE))
    assert not headline_wording.alarms(result)
    assert "(1%) went unread" in lines(result, "Note")


def test_counts_are_plain_if_no_thread_ended():
    result = explain(observed(None, syscalls=HOST_CALLS))
    assert lines(result, "Counts").startswith("8,000 OCALLs, 0 AEXs")
    assert "lower_bound" not in msgspec.to_builtins(result.counts)


def test_a_running_python_is_not_advised_to_start_faster():
    result = explain(observed(None, manifest={"libos": {"entrypoint": "/usr/bin/python3"}}))
    assert "python_pyc" not in {advice.id for advice in result.advice}


def test_diff_takes_no_lower_bound_for_a_gain(cli, tmp_path):
    for name, made in (
        ("whole", observed(None, ocalls=200_000)),
        ("cut", observed(MUCH, ocalls=100_000)),
    ):
        made.path = tmp_path / name
        made.path.mkdir()
        made.save()
    result = cli("diff", "--format", "json", tmp_path / "whole", tmp_path / "cut").json
    verdicts = {change["name"]: change["verdict"] for change in result["counts"] + result["causes"]}
    assert verdicts["ocalls"] == verdicts["transitions"] == "unknown"
