"""`lint` and `import` of Open Enclave's .conf file. test_oesign.py has what the signer refuses."""

from pathlib import Path

import pytest

from ..commands import stored_bytes
from .settings_files import conf, ids, lint


def test_a_good_file_gets_no_advice(cli):
    assert lint(cli, "app.conf", conf(), "--threads", "2", "--epc", "93M") == []
    assert cli("lint", "app.conf").out.startswith("Checked for Open Enclave 0.19.")
    assert cli("lint", "app.conf", "--format", "json").json["runtime"] == "open-enclave"
    assert "mends only Gramine's" in cli("lint", "app.conf", "--fix").err


@pytest.mark.parametrize(
    ("changes", "advice_id", "words", "mended"),
    [
        ({"NumHeapPages": "0x400"}, "bad_value", "decimal", {"NumHeapPages": 1024}),
        ({"NumHeapPages": "1,024"}, "bad_value", "separators", {}),
        ({"NumTCS": "8 # workers"}, "bad_value", "line of its own", {"NumTCS": 8}),
        ({"NumTCS": 1025}, "bad_value", "from 0 to 1024", {}),
        ({"Debug": "false"}, "bad_value", "0 or 1", {"Debug": 0}),
        ({"NumTCS": None, "NumTcs": 2}, "unknown_key", "NumTcs. Did you mean NumTCS?", {}),
        ({"NumHeapPages": None, "HeapMaxSize": 9}, "unknown_key", "NumHeapPages, which counts", {}),
        ({"NumTCS": "2\nNumTCS=2"}, "duplicate_key", "NumTCS a second time", {}),
        ({"NumTCS": "2\nmy settings"}, "bad_syntax", "line 5", {}),
        ({"NumTCS": "\u00a02"}, "bad_syntax", "no-break spaces", {}),
        ({"CreateZeroBaseEnclave": 1}, "missing_key", "StartAddress", {}),
        ({"NumTCS": 0}, "cannot_start", "no thread", {}),
        ({"NumHeapPages": 0}, "cannot_start", "NumHeapPages", {}),
        ({"NumStackPages": 2**50}, "cannot_start", "NumStackPages or NumTCS", {}),
    ],
)
def test_a_mistake_is_one_error(cli, changes, advice_id, words, mended):
    (advice,) = lint(cli, "app.conf", conf(**changes))
    assert (advice["id"], advice["error"], advice["set"]) == (advice_id, True, mended)
    assert words in advice["text"]


@pytest.mark.parametrize(
    ("changes", "options", "advice_id", "words"),
    [
        ({"Debug": 1}, [], "debug_enclave", "OE_ENCLAVE_FLAG_DEBUG"),
        ({"NumHeapPages": 2**21}, [], "enclave_size", "needs 8 GiB"),
        ({"NumStackPages": 2**18}, [], "enclave_size", "lower NumStackPages or NumTCS"),
        ({"NumHeapPages": 2**15}, ["--epc", "93M"], "larger_than_epc", "takes 128 MiB"),
        ({"NumTCS": 34, "NumStackPages": 1019}, ["--threads", "2"], "fewer_tcs", "take 128 MiB"),
        ({"NumTCS": None}, ["--threads", "9"], "missing_key", "oesign refuses"),
        ({"NumHeapPages": None}, [], "missing_key", "65,535 pages"),
        ({"StartAddress": 4096}, [], "no_effect", "CreateZeroBaseEnclave"),
        ({"FamilyID": "0"}, [], "needs_kss", "With FamilyID,"),
        ({"ExecutableHeap": 0}, [], "other_signer", "Edgeless RT"),
    ],
)
def test_advice_that_is_no_error(cli, changes, options, advice_id, words):
    (advice,) = lint(cli, "app.conf", conf(**changes), *options)
    assert (advice["id"], advice["error"]) == (advice_id, False)
    assert words in advice["text"]


def test_too_few_tcs_get_a_line_to_paste_and_a_price(cli):
    (advice,) = lint(cli, "app.conf", conf(NumStackPages=251), "--threads", "8")
    assert (advice["id"], advice["error"]) == ("more_tcs", True)
    assert advice["price"] == "each adds 1 MiB to the enclave."
    assert "NumTCS=8" in cli("lint", "app.conf", "--threads", "8").out
    assert lint(cli, "app.conf", conf(), "--threads", "2000")[0]["set"] == {}


def test_the_other_checks_take_the_value_that_is_meant(cli):
    advice = lint(cli, "app.conf", conf(NumTCS="2 # Two."), "--threads", "3")
    assert ids(advice) == ["bad_value", "more_tcs"]


def test_a_file_may_set_debug_alone(cli):
    assert ids(lint(cli, "release.conf", "# For release.\nDebug=0\n")) == ["missing_key"]


_FILE = "# Ours.\n" + conf(Debug=1, NumTCS="0x2", Colour=1)
_PASTES = {
    "crlf": _FILE.replace("\n", "\r\n"),
    "indented": "".join(f"    {line}\n" for line in _FILE.splitlines()),
    "quoted": "".join(f"> {line}\n" for line in _FILE.splitlines()),
    "numbered": "".join(f"     {n}\t{line}\n" for n, line in enumerate(_FILE.splitlines(), 1)),
    "no-break spaces": _FILE.replace("=", "\u00a0=\u00a0"),
    "report": f"Why is it slow? \u00e9\n\n{_FILE}\nNumTCS is too low, I think.\nDebug builds too.",
    "terminal": f"$ cat app.conf\n{_FILE}OE_SIMULATION=1\n$ ./host\nNumber=3\n",
    "fenced": f"My file:\n```ini\n{_FILE}...\n```\n",
}


@pytest.mark.parametrize("kind", _PASTES)
def test_a_paste_gives_what_the_file_gives(cli, kind):
    expected = lint(cli, "paste.txt", _FILE)
    assert ids(expected) == ["bad_value", "unknown_key", "debug_enclave"]
    assert lint(cli, "paste.txt", _PASTES[kind]) == expected
    assert cli("import", "-o", "out", "paste.txt").status == 0
    assert cli("explain", "out", "--format", "json").json["advice"] == expected


def test_a_fence_shows_a_paste_whatever_its_name(cli):
    assert lint(cli, "app.conf", f"Mine:\n```\n{conf()}```\n") == []


def test_a_second_file_and_a_template_are_said_to_be_unchecked(cli):
    assert ids(lint(cli, "paste.txt", f"{conf()}And now:\n{conf(NumTCS=0)}")) == ["second_file"]
    assert ids(lint(cli, "app.conf.in", conf(NumTCS="@THREADS@"))) == ["not_checked"]


def test_a_manifest_with_a_stray_key_is_still_gramines(cli):
    Path("app.manifest").write_text('NumTCS = 4\nlibos.entrypoint = "/app"\n')
    assert cli("lint", "app.manifest", "--format", "json").json["runtime"] == "gramine"


def test_import_prices_the_start_and_keeps_no_unknown_word(cli):
    text = conf(NumHeapPages=2**20, ProductID="hunter2", hunter2="hunter2") + "hunter2\n"
    Path("app.conf").write_text(text)
    assert "hunter2" not in cli("lint", "app.conf").out
    assert cli("import", "-o", "out", "--sgx-seconds=60", "app.conf").status == 0
    assert b"hunter2" not in stored_bytes("out")
    result = cli("explain", "out", "--format", "json").json
    assert (result["runtime"], result["causes"][0]["id"]) == ("open-enclave", "startup")


def test_a_file_over_the_limit_is_refused(cli):
    Path("app.conf").write_text(conf() + "Debug=1\n" * 1000)
    assert "1,000 settings" in cli("lint", "app.conf").err
