"""Packaged programs get their own settings as advice, and never an edit of their code."""

import shutil

import pytest

from sgxprof.analyzers import explain
from sgxprof.analyzers.advice import programs, python_threads
from sgxprof.analyzers.explanation import build
from sgxprof.collectors.stacks.owners import name_as_run
from sgxprof.collectors.stacks.packages import is_packaged
from sgxprof.core.costs import Costs
from sgxprof.core.facts import Load

from ..builders import SYSCALL, WRITE, compute, recording, small_writes, stack
from ..rig import ROOT
from ..scenes import native

SQLITE = "/usr/lib/libsqlite3.so.0:sqlite3_step"
NGINX = "/usr/sbin/nginx:main;/usr/sbin/nginx:"
OCALL_S = 8e-6


def calls(path, kind, count, file="", size=0, syscall=None):
    frames = f"{path};c:{kind};{SYSCALL};os:libos_syscall_{syscall or kind};pal:ocall_{kind}"
    return stack(frames, count, file=file, request_bytes=size * count)


def advice(*ocalls):
    count = sum(samples for _, samples, _ in ocalls)
    pieces = explain(small_writes(count, ocalls=ocalls)).advice
    return {piece.id: piece for piece in pieces if piece.cause != "startup"}


@pytest.mark.parametrize(
    "path",
    [
        f"/usr/bin/sqlite3:main;{SQLITE}",
        f"main;save;{SQLITE}",
        "/home/app:main;/home/app:sqlite3_step;/home/app:unixWrite",
    ],
    ids=["shell", "library", "amalgamation"],
)
def test_sqlite_is_told_its_journal_mode(path):
    found = advice(calls(path, "pwrite", 200_000, "/d/a.db-journal", 500))
    assert list(found) == ["sqlite_wal"]
    assert "`PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL;`" in found["sqlite_wal"].text
    assert "a.db-journal" in found["sqlite_wal"].text
    # The forecast's template allows the journal by name, and Gramine would refuse the new file.
    assert "also allow the name that has -wal" in found["sqlite_wal"].text


def test_a_setting_is_promised_only_what_it_removes():
    found = advice(
        calls(SQLITE, "pwrite", 100_000, "/d/a.db-journal", 500),
        calls(SQLITE, "pwrite", 200_000, "/d/a.db", 4096),
    )
    assert found["sqlite_wal"].saving_s == pytest.approx(100_000 * OCALL_S, rel=0.02)
    assert found["no_setting"].text.endswith("will help with SQLite's pwrite calls (1.60 s).")


def test_the_hosts_time_for_a_removed_call_is_saved_too():
    path, count, details = calls(SQLITE, "fsync", 1000, "/d/a.db-journal")
    writes = calls(SQLITE, "pwrite", 100_000, "/d/a.db-journal", 500)
    found = advice(writes, (path, count, details | {"host_s": 0.3}))
    assert found["sqlite_wal"].saving_s == pytest.approx(101_000 * OCALL_S + 0.3, rel=0.02)


def test_without_stacks_a_well_known_program_is_not_told_to_batch():
    keys = {"libos.entrypoint": "/usr/bin/sqlite3"}
    made = recording(2.1, native_s=0.5, load_s=(), syscalls={"pwrite64": 200_000}, keys=keys)
    assert [piece.id for piece in explain(made).advice] == ["find_settings"]


def test_a_journal_mode_that_is_in_force_is_not_advised():
    found = advice(
        calls(SQLITE, "pwrite", 3, "/d/a.db-journal", 500),
        calls(SQLITE, "pwrite", 200_000, "/d/a.db-wal", 2000),
    )
    assert list(found) == ["no_setting"]


@pytest.mark.parametrize(("size", "is_advised"), [(100, True), (60_000, False)])
def test_a_log_gets_a_buffer_unless_it_has_one(size, is_advised):
    log = calls(f"{NGINX}ngx_http_log_request", "pwrite", 200_000, "/l/a.log", size, "write")
    assert ("nginx_log_buffer" in advice(log)) == is_advised


@pytest.mark.parametrize(
    ("requests", "size", "is_advised"),
    [(100_000, 900, True), (1_600_000, 20, False), (None, 7, True), (None, 112, False)],
)
def test_clients_that_pipeline_already_are_not_told_to(requests, size, is_advised):
    sends = calls("/usr/bin/redis-server:writeToClient", "send", 100_000, "[socket]", size)
    made = small_writes(
        100_000, ocalls=[sends], timing={"load": Load(ready_s=1, requests=requests)}
    )
    assert ("redis_pipeline" in [piece.id for piece in explain(made).advice]) == is_advised


def test_an_unknown_packaged_program_is_said_to_have_no_setting():
    (piece,) = advice(calls("/usr/bin/tool:emit", "pwrite", 200_000, "/out", 20)).values()
    assert (piece.id, piece.saving_s, piece.function) == ("no_setting", None, None)
    assert piece.text.startswith("No setting that sgxprof knows will help with tool's pwrite")


@pytest.mark.parametrize(
    "path",
    [
        "/home/tool:emit",
        "/usr/bin/tool:main;/home/plugin:emit",
        f"main;{SQLITE};print_row",
        "main;emit;/usr/lib/libz.so.1:gzwrite",
        "/usr/bin/perl:Perl_do_print",
    ],
    ids=["own", "plugin", "callback", "plain library", "interpreter"],
)
def test_the_users_own_code_is_still_told_to_batch(path):
    assert list(advice(calls(path, "pwrite", 200_000, "/out", 20))) == ["batch_io"]


def test_the_users_code_and_a_library_each_get_their_own_share():
    found = advice(
        stack(WRITE, 100_000, request_bytes=1_900_000),
        calls(f"main;append_log;{SQLITE}", "pwrite", 200_000, "/d/a.db-journal", 500),
    )
    assert found["batch_io"].saving_s == pytest.approx(100_000 * OCALL_S, rel=0.02)
    assert found["sqlite_wal"].saving_s == pytest.approx(200_000 * OCALL_S, rel=0.02)


def test_a_forecast_advises_the_setting_too():
    writes = stack(f"main;{SQLITE};c:pwrite", 200_000, pid=1, request_bytes=10_000_000)
    made = native(("pwrite64", writes, "/d/a.db-journal", {}))
    assert build(made, Costs("icelake")).advice[0].id == "sqlite_wal"


def encrypting(path, samples_by_file, ocalls=()):
    work = [stack(f"{path};os:pf_write", n, file=file) for file, n in samples_by_file.items()]
    made = recording(2.52, native_s=0.5, load_s=(0.02,), aex=[compute(0.5), *work], ocalls=ocalls)
    result = explain(made)
    crypto_s = next(cause.seconds for cause in result.causes if cause.id == "crypto")
    return {piece.id: piece for piece in result.advice}, crypto_s


def test_of_encrypted_files_only_the_one_that_is_named_is_promised():
    found, crypto_s = encrypting("main", {"/v/table": 300, "/v/index": 100})
    assert found["encrypted_files"].text.startswith("If table need not persist")
    assert found["encrypted_files"].saving_s == pytest.approx(0.75 * crypto_s)


def test_encrypted_files_that_are_deleted_count_together():
    deleting = [calls("main", "open", 1, file, syscall="unlink") for file in ("/v/t1", "/v/t2")]
    found, crypto_s = encrypting("main", {"/v/db": 150, "/v/t1": 130, "/v/t2": 120}, deleting)
    assert found["encrypted_files"].text.startswith("Keep t1 and the like on a tmpfs mount")
    assert found["encrypted_files"].saving_s == pytest.approx(250 / 400 * crypto_s)


def test_a_database_is_not_sent_to_a_tmpfs_mount():
    journal = [calls(SQLITE, "pwrite", 50, "/v/a.db-journal", 4096)]
    found, crypto_s = encrypting(SQLITE, {"/v/a.db": 280, "/v/a.db-journal": 120}, journal)
    assert "encrypted_files" not in found
    assert found["sqlite_wal"].saving_s < 0.7 * crypto_s


def test_every_setting_has_its_own_id_and_something_to_paste():
    settings = [setting for program in programs.table() for setting in program.settings]
    assert len({setting.id for setting in settings}) == len(settings) > 0
    for setting in settings:
        assert "`" in setting.text or setting.set or setting.arguments, setting.id
        assert setting.price.endswith("."), setting.id


@pytest.mark.parametrize("page", ["settings.md", "measurements.md"])
def test_every_setting_is_listed_and_has_a_measurement(page):
    text = (ROOT / "docs" / page).read_text()
    ids = [setting.id for program in programs.table() for setting in program.settings]
    assert [
        name for name in [*ids, *python_threads.ADVICE_IDS] if f"| `{name}` |" not in text
    ] == []


def test_a_program_has_the_name_that_it_was_run_by(tmp_path):
    for target, link in (("redis-check-rdb", "redis-server"), ("python3.11", "python3")):
        (tmp_path / target).touch()
        (tmp_path / link).symlink_to(target)
    started = [str(tmp_path / name) for name in ("redis-server", "python3", "missing")]
    assert name_as_run(str(tmp_path / "redis-check-rdb"), started) == "redis-server"
    assert name_as_run(str(tmp_path / "python3.11"), started) == "python3.11"


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="dpkg is not installed")
def test_the_package_manager_says_what_is_packaged(tmp_path):
    assert is_packaged("/usr/bin/dpkg-query")
    assert is_packaged("/usr/bin/cat")
    assert not is_packaged("/usr/local/bin/a-program-of-the-user")
    assert not is_packaged(shutil.copy("/usr/bin/cat", tmp_path))
