"""A recording keeps only the words that the list of safe things names."""

import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings

from sgxprof.collectors.stacks.languages.origins import GENERATED, public_place
from sgxprof.collectors.stacks.languages.reading import Place
from sgxprof.core.recording import Recording
from sgxprof.core.secrets import command_text, public_command, public_line, public_title
from sgxprof.manifests.manifest import Manifest

from .. import planted


@pytest.mark.parametrize(
    ("command", "stored"),
    [
        ("./app -p hunter2 --pin 4711 --key-hex 00ff", "./app (redacted)"),
        ("gramine-sgx app DB_PW=x", "gramine-sgx app (redacted)"),
        ("gramine-sgx app gramine-sgx hunter2", "gramine-sgx app (redacted)"),
        ("gramine-sgx python -u job.py 4711", "gramine-sgx python -u job.py (redacted)"),
        ("python3 -c 'print(4711)'", "python3 (redacted)"),
        ("java -Xmx2g -jar app.jar x", "java -Xmx2g -jar app.jar (redacted)"),
        ("occlum run /bin/app x", "occlum run /bin/app (redacted)"),
        ("env 'T=a b' OMP_NUM_THREADS=4 ./app", "env T=(redacted) OMP_NUM_THREADS=4 ./app"),
        ("env MKL_LICENSE=4711 ./app", "env MKL_LICENSE=(redacted) ./app"),
        ("numactl -N 0 --membind=0 gramine-sgx app", "numactl -N 0 --membind=0 gramine-sgx app"),
        ("taskset -c 0-3 dd hunter2", "taskset -c 0-3 dd (redacted)"),
        ("sudo -u me ./app", "sudo -u (redacted) ./app"),
        ("sudo -p hunter2 ./app", "sudo (redacted)"),
        ("./wrap -k x /opt/gramine-sgx app y", "./wrap (redacted) gramine-sgx app (redacted)"),
        ("sshpass -p 4711 ssh box", "sshpass (redacted)"),
        ("wrk -t2 -d 5s http://localhost:80/", "wrk -t2 -d 5s http://localhost:80/"),
        ("redis-benchmark -n 9 -a 4711 -c 2", "redis-benchmark -n 9 (redacted)"),
        ("sh -c 'cd d; T=x ./app 2>&1 >o'", "sh -c 'cd (redacted); T=(redacted) ./app 2>&1 > (redacted)'"),
        ("sh -c 'echo x | ./app >/dev/null # x'", "sh -c 'echo (redacted) | ./app >/dev/null'"),
        ("sh -c './app $(cat x); ./other'", "sh -c './app (redacted)'"),
        ("'postgres: me db' x", "(redacted)"),
    ],
)  # fmt: skip
def test_what_is_stored_of_a_command(command, stored):
    words = public_command(shlex.split(command))
    assert command_text(words) == stored
    assert public_command(words) == words


@settings(max_examples=300)
@given(planted.commands() | planted.commands(program=("gramine-sgx", "app")))
def test_no_word_of_a_command_is_kept(words):
    line = shlex.join(words)
    stored = [*public_command(words), public_line(line), public_title(line)]
    assert [mark for mark in planted.MARKS if mark in " ".join(stored)] == []


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(planted.commands(program=("gramine-sgx", "app")), planted.manifests())
def test_no_word_reaches_an_imported_recording(cli, words, manifest):
    line = shlex.join(words).replace("\n", " ")
    folder = Path(tempfile.mkdtemp(dir="."))
    (folder / "manifest").write_text(manifest)
    (folder / "session").write_text(
        f"$ perf stat {line}\nGramine is starting\n{planted.MARKS[0]}\n"
        f" Performance counter stats for '{line}':\n 1.0 seconds time elapsed\n"
    )
    done = cli("import", "-o", *(str(folder / name) for name in ("r", "session", "manifest")))
    assert done.status == 0, done.err
    assert Recording.load(folder / "r").facts.manifest["libos"] == {"entrypoint": "/app"}
    assert planted.leaks(folder / "r") == []


def test_a_manifest_keeps_misspelt_names_and_no_others():
    text = "loader.pin = 4711\nloader.env.PIN = 4711\nsgx.max_thread = 8\nsgx.enclav_size = '1G'"
    assert Manifest.parse(text, "").redacted() == {
        "loader": {"(unknown key 1)": "(redacted)", "env": {"PIN": 0}},
        "sgx": {"max_thread": 8, "enclav_size": "1G"},
    }


def test_occlums_unknown_keys_stay_out(cli):
    Path("Occlum.json").write_text('{"resource_limits": {"hunter2": 1, "max_num_of_threads": 8}}')
    assert cli("import", "-o", "r", "Occlum.json").status == 0
    assert Recording.load("r").facts.settings == {
        "(excerpt)": True,
        "resource_limits.max_num_of_threads": 8,
    }


@pytest.mark.parametrize(
    ("language", "function", "file", "stored"),
    [
        ("javascript", "work", "data:text/javascript,key%3Dhunter2//x.js", ("work", GENERATED)),
        ("javascript", "work", "/app/x.mjs?token=hunter2", ("work", "/app/x.mjs")),
        ("javascript", "o.a hunter2", "https://me:hunter2@host/x.js", ("(anonymous)", GENERATED)),
        ("javascript", "read", "node:internal/fs", ("read", "node:internal/fs")),
        ("python", "<builder:'/hunter2'>", "<rule hunter2>", ("(anonymous)", GENERATED)),
        ("python", "<module>", "<string>", ("<module>", "<string>")),
        ("python", "Job.run", "/app/job.py", ("Job.run", "/app/job.py")),
    ],
)
def test_text_that_a_program_made_is_no_name_of_a_frame(language, function, file, stored):
    place = public_place(Place(language, function, file), on_host=str)
    assert (place.function, place.file) == stored


def test_a_shell_refuses_a_command_that_lacks_words():
    for words in (["true", "x"], ["env", "T=x", "true"]):
        line = command_text(public_command(words))
        assert subprocess.run(["sh", "-c", line], capture_output=True).returncode == 2


def test_record_refuses_a_command_that_lacks_words(cli):
    done = cli("record", "--native", "touch (redacted)", "--", "touch", "ran")
    assert (done.status, Path("ran").exists()) == (2, False)
    assert "Put your own words" in done.err


def imported(cli, name, arguments, argv="1"):
    Path("session").write_text(f"$ time gramine-sgx app {arguments}\nreal 0m9.0s\n")
    Path("manifest").write_text(f'libos.entrypoint = "/app"\nloader.argv = ["app", "{argv}"]\n')
    assert cli("import", "-o", name, "session", "manifest").status == 0
    return name


def warnings(cli, first, second):
    return " ".join(cli("diff", first, second, "--format", "json").json["warnings"])


def test_diff_notices_other_arguments(cli):
    first = imported(cli, "first", "4711")
    assert "differ" not in warnings(cli, first, imported(cli, "same", "4711"))
    assert "The commands differ" in warnings(cli, first, imported(cli, "other", "4712"))
    assert "loader.argv differ" in warnings(cli, first, imported(cli, "argv", "4711", argv="2"))


def test_a_fingerprint_is_useless_without_the_users_key(cli, monkeypatch):
    first = imported(cli, "first", "4711")
    assert Path(".data/sgxprof/fingerprint-key").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("elsewhere").absolute()))
    second = imported(cli, "second", "4711")
    digests = [Recording.load(name).facts.fingerprints["command"] for name in (first, second)]
    assert digests[0].partition(":")[2] != digests[1].partition(":")[2]
    assert "were not stored, so they may differ" in warnings(cli, first, second)
