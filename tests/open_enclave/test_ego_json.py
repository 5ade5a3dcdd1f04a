"""`lint` and `import` of EGo's enclave.json. What is expected follows from EGo's source."""

import json
from pathlib import Path

import pytest

from ..commands import stored_bytes
from .settings_files import ego, ids, lint

HOST = {"source": "data", "target": "/data", "type": "hostfs"}
MEMORY = {"target": "/tmp", "type": "memfs"}
LANG = {"name": "LANG", "fromHost": True}


def test_a_good_file_gets_no_advice(cli):
    files = [{"source": "ca.crt", "target": "/data/inner/ca.crt"}]
    mounts = [HOST, MEMORY | {"target": "/data/inner"}]
    text = ego(mounts=mounts, env=[LANG], files=files, debug=False)
    assert lint(cli, "enclave.json", text, "--threads", "32", "--epc", "1G") == []
    assert cli("lint", "enclave.json").out.startswith("Checked for EGo 1.9.")


def test_keys_are_matched_as_go_does(cli):
    text = '{"EXE": "a", "key": "k", "heapsize": 0, "heapSize": 512, "mounts": null, "Debug": true}'
    (advice,) = lint(cli, "enclave.json", text)
    assert (advice["id"], advice["set"]) == ("debug_enclave", {"debug": False})
    assert '"debug": false' in cli("lint", "enclave.json").out


@pytest.mark.parametrize(
    ("changes", "advice_id", "words"),
    [
        ({"heapSize": None}, "missing_key", "heapSize"),
        ({"heapSize": 0}, "missing_key", "heapSize"),
        ({"key": ""}, "missing_key", '"key"'),
        ({"heapSize": "512MB"}, "bad_value", "whole number"),
        ({"heapSize": 512.0}, "bad_value", "whole number"),
        ({"heapSize": -1}, "bad_value", "above 0"),
        ({"debug": 1}, "bad_value", "true or false"),
        ({"productID": 65535}, "bad_value", "0 to 65534"),
        ({"heapSize": None, "heap_size": 512}, "unknown_key", "Did you mean heapSize?"),
        ({"env": {"LANG": "C"}}, "bad_value", "list of objects"),
        ({"env": ["LANG=C"]}, "bad_value", "list of objects"),
        ({"env": [{"name": "LANG=C"}]}, "bad_value", "entry 1 of env"),
        ({"env": [LANG, LANG]}, "duplicate_key", "entry 2 of env"),
        ({"env": [None]}, "missing_key", '"name"'),
        ({"mounts": [HOST, HOST]}, "duplicate_key", "entry 2 of mounts"),
        ({"mounts": [HOST | {"source": ""}]}, "missing_key", '"source"'),
        ({"mounts": [{"type": "memfs"}]}, "missing_key", '"target"'),
        ({"mounts": [HOST | {"type": "tmpfs"}]}, "bad_value", '"hostfs" or "memfs"'),
        ({"mounts": [HOST | {"readOnly": "true"}]}, "bad_value", "readOnly in entry 1 of mounts"),
        ({"files": [{"target": "/a"}]}, "missing_key", '"source"'),
        ({"files": [{"source": "a"}]}, "cannot_start", "entry 1 of files"),
    ],
)
def test_a_mistake_is_one_error(cli, changes, advice_id, words):
    (advice,) = lint(cli, "enclave.json", ego(**changes))
    assert (advice["id"], advice["error"]) == (advice_id, True)
    assert words in advice["text"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"heapSize": 64}, ["small_heap"]),
        ({"heapSize": 16384}, ["enclave_size"]),
        ({"heapSize": 16385}, ["enclave_size", "large_heap"]),
        ({"executableHeap": True}, ["executable_heap"]),
        ({"$schema": "x"}, ["unknown_key"]),
        ({"mounts": [HOST | {"target": "/"}]}, ["host_root"]),
        ({"mounts": [MEMORY | {"readOnly": True, "source": "x"}]}, ["no_effect", "no_effect"]),
        ({"env": [{"name": "LANG"}]}, ["no_effect"]),
        ({"env": [{"name": "GOMAXPROCS", "value": "64"}]}, ["too_many_threads"]),
        ({"env": [{"name": "EGOMAXTHREADS", "value": "64"}]}, ["too_many_threads"]),
        ({"env": [{"name": "DB_PASSWORD", "value": "x"}]}, ["secret_in_binary"]),
        ({"env": [{"name": "TOKEN_URL", "value": "x"}, LANG | {"name": "TOKEN"}]}, []),
        ({"env": [{"name": f"V{n}"} for n in range(60)]}, ["no_effect"] * 50 + ["more_findings"]),
        (
            {"files": [{"source": "a", "target": "/a/b"}], "mounts": [HOST | {"target": "/"}]},
            ["host_root", "embedded_on_host"],
        ),
        ({"files": [{"source": "./signer.pem", "target": "/k"}]}, ["secret_in_binary"]),
        ({"files": [{"source": "a", "target": "/data/a"}], "mounts": [HOST]}, ["embedded_on_host"]),
    ],
)
def test_advice_that_is_no_error(cli, changes, expected):
    advice = lint(cli, "enclave.json", ego(**changes))
    assert ids(advice) == expected
    assert not any(piece["error"] for piece in advice)


def test_the_stacks_that_ego_fixes_count_too(cli):
    threads, epc = lint(cli, "enclave.json", ego(), "--threads", "33", "--epc", "600M")
    assert (threads["id"], threads["error"]) == ("more_tcs", True)
    assert "the enclave takes 641 MiB" in epc["text"]


_FILE = ego(debug=True, mounts=[HOST, HOST])


@pytest.mark.parametrize(
    "paste",
    [
        _FILE.replace("\n", "\r\n"),
        _FILE.replace(" ", "\u00a0"),
        "".join(f"> {line}\n" for line in _FILE.splitlines()),
        f'\u00e9 {{"level": "info"}}\n{{"cut\n$ cat enclave.json\n{_FILE}$ ego sign\n',
        f"My file:\n```json\n{_FILE}```\n",
    ],
)
def test_a_paste_gives_what_the_file_gives(cli, paste):
    expected = lint(cli, "enclave.json", _FILE)
    assert ids(expected) == ["duplicate_key", "debug_enclave"]
    assert lint(cli, "paste.txt", paste) == expected
    assert cli("import", "-o", "out", "paste.txt").status == 0
    assert cli("explain", "out", "--format", "json").json["advice"] == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\ufeff" + ego(), "byte order mark"),
        (ego() + "}", "outermost braces"),
        (ego().replace(" ", "\u00a0"), "no-break spaces"),
    ],
)
def test_the_file_itself_may_have_nothing_but_json(cli, text, words):
    (advice,) = lint(cli, "enclave.json", text)
    assert advice["error"] and words in advice["text"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ego().replace("\n}", ",\n}"), "no comma after the last"),
        (ego().replace("{", "{ // Ours."), "line 1"),
        (ego().replace("512", "NaN"), "a number"),
        (ego()[1:], "opening brace"),
        (f'{{"ego": {ego()}}}', "inside another object"),
        (ego(env=[LANG] * 4000), "10,000 values"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_refused_with_the_cause(cli, text, words):
    Path("enclave.json").write_text(text)
    outcome = cli("lint", "enclave.json")
    assert outcome.status == 1 and words in outcome.err


@pytest.mark.parametrize(
    "paste",
    [
        '"debug": true,\n"heapSize": 8192,\n"productID": 1,\n',
        '{\n "exe": "app",\n "debug": true,\n "heapSize": 8192,\n "env": [...]\n}\n',
    ],
)
def test_an_excerpt_is_checked_for_what_it_shows(cli, paste):
    assert ids(lint(cli, "paste.txt", paste)) == ["enclave_size", "debug_enclave"]
    assert "looks like an excerpt" in cli("lint", "paste.txt").out


def test_a_damaged_file_does_not_stop_an_import(cli):
    Path("paste.txt").write_text(ego(heapSize=8192)[:-9] + "\nreal 0m9.0s\n")
    assert cli("import", "-o", "out", "paste.txt").status == 0
    assert "enclave_size" in ids(cli("explain", "out", "--format", "json").json["advice"])


def test_the_content_tells_it_from_other_json(cli):
    Path("Occlum.json").write_text(ego(env=[{"name": "A", "value": '"resource_limits": 1'}]))
    assert cli("lint", "Occlum.json").out.startswith("Checked for EGo")
    Path("enclave.json").write_text(json.dumps({"resource_limits": {}, "env": {}, "debug": True}))
    assert cli("lint", "enclave.json").out.startswith("Checked for Occlum")
    Path("app.manifest").write_text(f"loader.env.CONFIG = '''{ego()}'''\n")
    assert cli("lint", "app.manifest").out.startswith("Checked for Gramine")
    Path("log").write_text('{"heapSize": 5, "debug": true}\nreal 0m2.0s\n')
    assert "enclave.json" not in cli("import", "-o", "out", "log").err


def test_no_text_of_the_file_reaches_a_report_or_a_recording(cli):
    secret = "hunter2"
    text = ego(
        exe=secret,
        key=f"{secret}.pem",
        productID=secret,
        mounts=[{"source": secret, "target": secret, "type": secret, secret: secret}] * 2,
        env=[
            {"name": f"{secret}_TOKEN", "value": f"$ time gramine-sgx app {secret}"},
            {"name": "GOMAXPROCS", "value": secret},
        ],
        files=[{"source": f"{secret}.pem", "target": secret, "content": secret}],
        **{secret: secret},
    )
    Path("paste.txt").write_text(f"{text}real 0m9.0s\n")
    outcomes = [
        cli("lint", "paste.txt", "--format", "json"),
        cli("import", "-o", "out", "paste.txt"),
        cli("explain", "out", "--format", "html", "-o", "-"),
    ]
    assert [outcome.status for outcome in outcomes] == [0, 0, 0]
    assert "secret_in_binary" in ids(outcomes[0].json["advice"])
    assert not any(secret in outcome.out + outcome.err for outcome in outcomes)
    assert secret.encode() not in stored_bytes("out")
