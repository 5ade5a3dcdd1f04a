"""A plain `record` of a Gramine program changes the world as one run of it does."""

import signal
import subprocess

import pytest

from sgxprof.collectors.running import confinement
from sgxprof.manifests.manifest import Manifest

from .. import effects
from ..enclaves import contents, newest
from ..rig import PREFIXES, ROOT, SGXPROF
from ..terminal import run_at_terminal

PROGRAM = ["gramine-sgx", "effects"]


@pytest.fixture(scope="module")
def signed(release):
    return effects.in_gramine(release)


@pytest.fixture
def folder(signed):
    return effects.fresh_data(signed)


def record_by_default(machine, folder, command, *, has_terminal=False):
    if not has_terminal:
        return machine.record(folder, "--", *command).stderr
    argv = [SGXPROF, "record", "--", *command]
    status, said = run_at_terminal(argv, cwd=folder, env=machine.environment())
    assert status == 0, said
    return said


def passes_in(folder):
    return [run.pass_name for run in newest(folder).facts.runs]


@pytest.mark.parametrize("has_terminal", [False, True])
@pytest.mark.parametrize("action", ["append", "delete", "rename", "create", "seal"])
def test_files_are_left_as_by_one_run(release, folder, action, has_terminal):
    release.run([*PROGRAM, action], folder, check=True)
    expected = effects.data_in(folder)
    assert expected != effects.data_in(effects.fresh_data(folder))

    record_by_default(release, folder, [*PROGRAM, action], has_terminal=has_terminal)

    assert effects.data_in(folder) == expected
    assert passes_in(folder) == ["probe", "stacks"]


@pytest.mark.parametrize("has_terminal", [False, True])
def test_a_server_hears_one_message(release, folder, has_terminal):
    with effects.listener() as (port, received):
        command = [*PROGRAM, "send", port]
        said = record_by_default(release, folder, command, has_terminal=has_terminal)
        assert received() == [b"pay\n"]
    assert passes_in(folder) == ["probe"]
    assert "--yes" in said


def test_a_program_that_leaves_nothing_is_repeated(release, folder):
    record_by_default(release, folder, [*PROGRAM, "read"])
    assert passes_in(folder).count("probe") > 1


def test_a_writer_gets_its_function_its_file_and_advice(release, folder):
    release.record(folder, "--", *PROGRAM, "append", "30000", knobs={"ROUND_TRIP_NS": 8000})
    assert len(effects.data_in(folder)["ledger"].splitlines()) == 30001
    assert "writes to ledger in append_lines" in release.explain(folder)["advice"][0]["text"]


@pytest.mark.parametrize(
    "command",
    [
        ["record"],
        ["record", "--yes"],
        ["record", "--emulate"],
        ["record", "--passes", "direct,stacks,aex", "--debug-gramine", PREFIXES["debug"]],
        ["tune", "--budget", "15"],
    ],
    ids=lambda words: " ".join(words[:2]),
)
def test_no_copy_repairs_a_file_that_the_program_sealed_itself(release, folder, command):
    release.run([*PROGRAM, "seal"], folder, check=True)
    before = contents(folder / "data")
    emulated = "--emulate" not in command
    release.run([SGXPROF, *command, "--", *PROGRAM, "seal"], folder, emulated=emulated, check=True)
    assert contents(folder / "data") == before


@pytest.mark.parametrize("is_absolute", [False, True])
def test_preparing_a_copys_run_leaves_the_real_output(release, folder, is_absolute):
    prepare = f"rm -f {folder if is_absolute else '.'}/data/marker"
    release.record(folder, "--repeat=1", "--prepare", prepare, "--", *PROGRAM, "create")
    assert passes_in(folder) == ["probe", "stacks"]
    assert "marker" in effects.data_in(folder)


def test_tune_prepares_only_its_throwaway_files(release, folder):
    (folder / "data/marker").write_text("precious")
    options = ["--budget", "15", "--prepare", "rm data/marker"]
    release.run([SGXPROF, "tune", *options, "--", *PROGRAM, "create"], folder, check=True)
    assert effects.data_in(folder)["marker"] == b"precious"


@pytest.mark.optional
def test_a_copy_runs_where_seccomp_filters_are_forbidden(release, folder, tmp_path):
    if not confinement.landlock_version():
        pytest.skip("without Landlock too, no copy runs")
    deny_seccomp = tmp_path / "deny_seccomp"
    subprocess.run(["cc", "-o", deny_seccomp, ROOT / "tests/programs/deny_seccomp.c"], check=True)
    release.run([deny_seccomp, SGXPROF, "record", "--", *PROGRAM, "append"], folder, check=True)
    assert effects.data_in(folder)["ledger"] == b"earlier\npaid\n"
    assert passes_in(folder) == ["probe", "stacks"]


def test_a_native_baseline_that_writes_runs_once(release, folder):
    release.record(folder, "--native", "./effects append", "--", *PROGRAM, "read")
    assert effects.data_in(folder)["ledger"] == b"earlier\npaid\n"
    assert len(newest(folder).runs_as("native")) == 1


def test_under_gramine_direct_a_writer_writes_once(release, folder):
    release.record(folder, "--", "gramine-direct", "effects", "append", emulated=False)
    assert effects.data_in(folder)["ledger"] == b"earlier\npaid\n"


def test_a_debug_enclave_gives_its_stacks_in_its_one_run(release):
    folder = effects.in_gramine(release, changes={"sgx.debug": True})
    release.record(folder, "--", *PROGRAM, "append", "30000", knobs={"ROUND_TRIP_NS": 8000})
    assert len(effects.data_in(folder)["ledger"].splitlines()) == 30001
    assert "append_lines" in str(release.explain(folder)["causes"])


@pytest.mark.parametrize("policy", ["strict", "allow_all_but_log"])
def test_a_mount_with_an_absolute_path_is_copied_too(release, tmp_path, policy):
    outside = effects.fresh_data(tmp_path) / "data"
    mounts = [
        {"path": "/lib", "uri": f"file:{next(release.prefix.glob('lib*/**/runtime/glibc'))}"},
        {"path": "/effects", "uri": "file:effects"},
        {"path": "/data", "uri": f"file:{outside}"},
    ]
    allowed = [f"file:{outside}/"] if policy == "strict" else []
    changes = {"fs.mounts": mounts, "sgx.allowed_files": allowed, "sgx.file_check_policy": policy}
    folder = effects.in_gramine(release, changes=changes)

    release.record(folder, "--", *PROGRAM, "append")

    assert (outside / "ledger").read_text() == "earlier\npaid\n"
    assert passes_in(folder) == ["probe", "stacks"]
    assert "sgxprof-" not in str(newest(folder).facts.runs[1].probe.files).replace(
        str(tmp_path), ""
    )


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_copy_can_read_the_encrypted_files_whose_key_is_known(release, signed, is_absolute):
    mounts = Manifest.load(signed / "effects.manifest.sgx").find("fs.mounts")
    if is_absolute:
        mounts[0]["uri"] = f"file:{signed / 'elsewhere'}"
        (signed / "elsewhere").mkdir()
    mounts[0]["path"] = "/data"
    folder = effects.in_gramine(release, changes={"fs.mounts": mounts})
    release.run([*PROGRAM, "append"], folder, check=True)

    release.record(folder, "--", *PROGRAM, "read", "/data/ledger")

    assert "stacks" in passes_in(folder)


def test_files_past_the_limit_get_no_copy_and_the_option_that_would_allow_one(release, folder):
    (folder / "data/large").write_bytes(bytes(2 << 20))
    said = release.record(folder, "--copy-limit", "1M", "--", *PROGRAM, "append").stderr
    assert effects.data_in(folder)["ledger"] == b"earlier\npaid\n"
    assert passes_in(folder) == ["probe"]
    assert "--copy-limit" in said


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_encrypted_file_opens_after_sgxprof_is_ended(release, folder, ending):
    argv = [SGXPROF, "record", "--", *PROGRAM, "write", "/vault/file"]
    for _ in range(2):
        with subprocess.Popen(
            argv, cwd=folder, env=release.environment(), stdout=subprocess.PIPE
        ) as profiler:
            assert profiler.stdout.readline() == b"writing\n"
            profiler.send_signal(ending)
            profiler.stdout.read()  # which ends when the program does
        release.run([*PROGRAM, "read", "/vault/file"], folder, check=True)
