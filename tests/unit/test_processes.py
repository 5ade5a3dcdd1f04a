"""Each row of the table of processes is about one process."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.analyzers.observations.processes import in_start_order
from sgxprof.core.facts import Counters, Log
from sgxprof.core.probed import INHERITED_SOCKET, Calls, FileUse, Probed, ThreadSlot
from sgxprof.core.units import MIB

from ..builders import add_profile, add_run, profile, recording, saved, stack
from ..memory_builders import process, region, with_memory


def rows(made):
    return [(r.ocalls, r.cpu_share, r.peak_bytes // MIB) for r in explain(made).processes]


def forked(ocalls, sampled):
    """By pid, in the order in which the profiles were written: OCALLs; and samples, MiB and OCALLs."""
    aex = [stack("main", samples, pid=pid) for pid, (samples, _, _) in sampled.items()]
    made = recording(2, load_s=(0.2,) * len(ocalls), peak_mib=None, aex=aex)
    outer = (stack("host:sgx_ocall_read", count, pid=pid) for pid, count in ocalls.items())
    add_profile(made, "ocall_outer", profile(*outer))
    peaks = {pid: mib * MIB for pid, (_, mib, _) in sampled.items()}
    counters = [Counters(pid=pid, eexit=count) for pid, (_, _, count) in sampled.items()]
    add_run(made, "aex", peak_bytes=peaks, log=Log(counters=counters))
    return made


def test_a_child_that_ends_first_is_not_the_parent():
    made = forked({12: 7581, 10: 54_059}, {70: (90, 200, None), 72: (10, 50, None)})
    assert rows(made) == [(54_059, 0.9, 200), (7581, 0.1, 50)]


def test_children_that_swap_places_between_passes():
    made = forked(
        {11: 900, 12: 50_000, 10: 2000},
        {70: (10, 20, 2010), 71: (85, 300, 50_020), 72: (5, 9, 890)},
    )
    assert rows(made) == [(2000, 0.1, 20), (900, 0.05, 9), (50_000, 0.85, 300)]


def test_a_childs_start_is_fork_even_if_its_samples_come_first():
    aex = [stack("os:libos_init", 100, phase="startup", pid=9), stack("main", 100, pid=8)]
    found = explain(recording(1.5, native_s=0.5, load_s=(0.25, 0.25), aex=aex)).causes
    assert (found[0].id, found[0].seconds) == ("fork", pytest.approx(0.75, rel=0.05))


def test_pids_that_begin_again():
    assert in_start_order([305, 32_760, 32_767]) == [32_760, 32_767, 305]
    assert in_start_order([50_000, 305]) == [305, 50_000]


def test_workers_that_shared_the_work_in_another_way_are_not_paired():
    made = forked(
        {10: 5, 11: 3, 12: 61_388}, {70: (0, 9, 5), 71: (50, 9, 30_000), 72: (50, 9, 31_000)}
    )
    assert [row.cpu_share for row in explain(made).processes] == [None] * 3


def script(*commands, enclave_size="256M"):
    """The first command forks the others. Gramine's buffer for that is in its peak."""
    pids = range(1, len(commands) + 1)
    aex = [stack("main", 10 * pid, pid=pid) for pid in pids]
    keys = {"sgx.enclave_size": enclave_size}
    made = recording(4, native_s=0.5, load_s=(0.5,) * len(pids), peak_mib=None, aex=aex, keys=keys)
    add_run(
        made,
        "aex",
        probe=Probed(period_s=0.004, thread_slots=[]),
        peak_bytes=dict.fromkeys(pids, 12 * MIB) | {1: 109 * MIB},
        needed_bytes={1: 13 * MIB},
        commands=dict(zip(pids, commands, strict=True)),
        log=Log(counters=[Counters(pid=pid, eexit=100 * pid) for pid in pids]),
    )
    return made


def test_each_process_has_its_command_its_peak_and_its_costs():
    result = explain(script("dash", "sort", "cat"))
    assert [(row.command, row.peak_bytes // MIB, row.ocalls) for row in result.processes] == [
        ("dash", 13, 100),
        ("sort", 12, 200),
        ("cat", 12, 300),
    ]
    shell, sort, cat = result.processes
    fork_s = next(cause.seconds for cause in result.causes if cause.id == "fork")
    assert sort.causes["fork"] == cat.causes["fork"] == pytest.approx(fork_s / 2)
    assert "fork" not in shell.causes and "startup" not in cat.causes


def test_the_rows_add_up_to_the_count_of_the_timed_run():
    made = script("dash", "sort", "cat")
    slots = [ThreadSlot(pid=pid, slot=1, calls={"write": Calls(count=101)}) for pid in (1, 2, 3)]
    for run in made.runs_as("timed"):
        run.probe = Probed(period_s=0.004, thread_slots=slots)
    result = explain(made)
    assert result.counts.ocalls == 303
    assert [row.ocalls for row in result.processes] == [50, 102, 151]


def test_a_script_gets_advice_that_its_author_can_follow():
    result = explain(script("dash", "sort", "cat", "dash"))
    advice = {piece.id: piece for piece in result.advice}
    assert "avoid_fork" not in advice
    assert result.advice[0].id == "enclave_size"
    assert advice["shell_builtins"].saving_s == pytest.approx(result.processes[2].causes["fork"])
    assert advice["fewer_commands"].text.endswith("It starts sort, cat, a subshell.")


def advice_on_size(made):
    return next(piece for piece in explain(made).advice if piece.id == "enclave_size")


@pytest.mark.parametrize(
    ("enclave_size", "changes"), [("256M", {}), ("1G", {"sgx.enclave_size": "512M"})]
)
def test_a_size_has_room_for_any_peak_that_a_fork_can_hide(enclave_size, changes):
    advice = advice_on_size(script("dash", "sort", enclave_size=enclave_size))
    assert advice.set == changes
    assert "Only 13 MiB was seen in use outside forks" in advice.text
    assert "record --memory" in advice.text


@pytest.mark.parametrize(("exact_mib", "size"), [(13, "64M"), (30, "128M")])
def test_a_memory_profile_settles_the_peak_after_a_fork(exact_mib, size):
    processes = [process(region("mapping", exact_mib)), process(region("mapping", 12), pid=2)]
    advice = advice_on_size(with_memory(script("dash", "sort"), *processes, enclave=256))
    assert advice.set == {"sgx.enclave_size": size}
    assert advice.text == f"Shrink the enclave: at most {exact_mib} MiB of its 256 MiB was in use."


def test_without_stacks_the_manifest_shows_that_it_is_a_script():
    made = recording(4, native_s=0.5, load_s=(0.5,) * 4, keys={"libos.entrypoint": "/bin/sh"})
    assert {"fewer_commands", "avoid_fork"} & {piece.id for piece in explain(made).advice} == {
        "fewer_commands"
    }


@pytest.mark.parametrize(("path", "is_advised"), [(INHERITED_SOCKET, False), ("[stdin]", True)])
def test_without_stacks_nobody_is_told_to_batch_the_copying_of_a_fork(path, is_advised):
    pids = (1, 2, 3, 4)
    calls = {"read": Calls(count=45_000), "write": Calls(count=22_500)}
    probe = Probed(
        period_s=0.004,
        thread_slots=[ThreadSlot(pid=pid, calls=calls, eenter=67_500) for pid in pids],
        files=[FileUse(path, 0, 270_000, 10**8, 10**8)],
    )
    made = recording(5, native_s=0.5, load_s=(0.5,) * 4, timing={"probe": probe})
    for run in made.runs_as("timed"):
        run.pass_name = "probe"
        run.log = Log(load_times_s=[0.5] * 4, counters=[Counters(pid=pid) for pid in pids])
    assert ("batch_io" in {piece.id for piece in explain(made).advice}) == is_advised


def test_a_packaged_server_is_not_told_to_use_threads():
    ids = {piece.id for piece in explain(script("nginx", "nginx")).advice}
    assert ids & {"fewer_commands", "avoid_fork"} == {"fewer_commands"}


def test_a_program_is_told_to_use_threads():
    assert "avoid_fork" in {piece.id for piece in explain(script("app", "app")).advice}


@pytest.mark.parametrize("form", ["text", "html"])
def test_a_command_is_shown_as_text(cli, tmp_path, form):
    folder = saved(script("dash", "<b>[red]x"), tmp_path / "made")
    out = cli("explain", "--format", form, str(folder)).out
    assert ("2 <b>[red]x" if form == "text" else "2 &lt;b&gt;[red]x") in out
