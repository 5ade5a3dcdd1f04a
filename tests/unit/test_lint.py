from pathlib import Path

import pytest

from sgxprof.analyzers import explain
from sgxprof.manifests import check
from sgxprof.manifests.manifest import Manifest

from .. import rig
from ..builders import recording
from ..commands import LIBOS

WHOLE = 'libos.entrypoint = "/app"\n'


@pytest.mark.parametrize(
    ("text", "name", "changes"),
    [
        ('gx.enclave_size = "1G"\nsgx.debug = false', "unknown_key", {"sgx.enclave_size": "1G"}),
        ("sgx.max_thread = 4", "unknown_key", {"sgx.max_threads": 4}),
        ('[fs]\nsgx.enclave_size = "1G"', "unknown_key", {"sgx.enclave_size": "1G"}),
        ("sgx.thread_num = 4", "renamed_key", {"sgx.max_threads": 4}),
        ('sgx.enclave_size = "300M"', "invalid_value", {"sgx.enclave_size": "512M"}),
        ('sgx.enclave_size = "1GB"', "invalid_value", {"sgx.enclave_size": "1G"}),
        ("loader.env.MALLOC_ARENA_MAX = 1", "invalid_value", {"loader.env.MALLOC_ARENA_MAX": "1"}),
        ("sgx.profile.with_stack = 1", "invalid_value", {"sgx.profile.with_stack": True}),
        ("sgx.profile.frequency = 1000", "invalid_value", {"sgx.profile.frequency": 250}),
        ("sgx.remote_attestation = true", "invalid_value", {"sgx.remote_attestation": "dcap"}),
        ("sgx.edmm_enable = true", "edmm_exinfo", {}),
        (
            "sgx.edmm_enable = true\nsgx.use_exinfo = true\nsgx.preheat_enclave = true",
            "invalid_combination",
            {"sgx.preheat_enclave": False},
        ),
        ('sys.brk.max_size = "8"', "invalid_value", {"sys.brk.max_size": "4K"}),
        ('sys.stack.size = "8"', "invalid_value", {"sys.stack.size": "256K"}),
        ("sgx.max_threads = 2", "invalid_combination", {"sgx.max_threads": 4}),
        (
            'sgx.enclave_size = "256M"\nsys.stack.size = "512M"',
            "invalid_combination",
            {"sgx.enclave_size": "2G"},
        ),
        ("sgx.enable_stats = true", "invalid_combination", {}),
        ('loader.log_level = "trace"', "log_level", {"loader.log_level": "error"}),
        ("sgx.max_threads = 32", "malloc_arena_max", {"loader.env.MALLOC_ARENA_MAX": "1"}),
        ("sgx.insecure__rpc_thread_num = 2", "exitless_off", {"sgx.insecure__rpc_thread_num": 0}),
        ('sgx.enclave_size = "64G"', "enclave_size", {}),
    ],
)
def test_findings(lint, text, name, changes):
    assert [(piece["id"], piece["set"]) for piece in lint(WHOLE + text)] == [(name, changes)]


def test_versions(lint):
    assert lint("sgx.thread_num = 4", "--gramine", "1.4") == []
    assert lint("sgx.edmm_enable = true", "--gramine", "1.7") == []
    assert lint("sys.fds.limit = 9", "--gramine", "1.7")[0]["id"] == "key_too_new"


@pytest.mark.parametrize("version", ["1.4", "1.6.2", "1.7"])
def test_older_gramine_must_be_told_its_libos(lint, version):
    (piece,) = lint(WHOLE, "--gramine", version)
    assert (piece["id"], piece["error"]) == ("missing_key", True)
    assert piece["set"] == {"loader.entrypoint": "file:{{ gramine.libos }}"}
    assert "sgx.trusted_files" in piece["text"]
    assert lint(WHOLE + LIBOS, "--gramine", version) == []
    assert lint("sgx.debug = false", "--gramine", version) == []


def test_the_libos_in_other_forms(lint):
    assert lint(WHOLE, "--gramine", "1.8") == []
    newer = lint(WHOLE + 'loader.entrypoint.uri = "file:x"', "--gramine", "1.7")
    assert [piece["remove"] for piece in newer if piece["set"]] == [["loader.entrypoint.uri"]]
    for version in ("1.7", "1.9"):
        assert lint(f"{WHOLE}{{% if old %}}\n{LIBOS}{{% endif %}}", "--gramine", version) == []
    assert lint(f"{WHOLE}# {LIBOS}", "--gramine", "1.7")[0]["id"] == "missing_key"


def test_edmm_without_exinfo_is_a_warning_with_its_price(lint):
    text = WHOLE + "sgx.edmm_enable = true\n"
    (piece,) = lint(text)
    assert (piece["error"], piece["set"]) == (False, {})
    assert "stacks and registers" in piece["price"]
    assert "seal keys" in piece["price"]
    assert not list(check.mistakes(Manifest.parse(text, "test"), (1, 9)))
    assert lint(text + "sgx.use_exinfo = true") == []


@pytest.mark.parametrize(("status", "is_warned"), [(0, False), (1, True)])
def test_a_run_that_worked_needs_no_exinfo(status, is_warned):
    made = recording(1.0, keys={"sgx.edmm_enable": True})
    for run in made.facts.runs:
        run.status = status
    assert ("edmm_exinfo" in [piece.id for piece in explain(made).advice]) == is_warned


def test_a_misspelt_key_keeps_its_value_unless_that_is_secret(lint):
    (piece,) = lint('libos.entrypont = "/app"')
    assert piece["set"] == {"libos.entrypoint": "/app"}
    (piece,) = lint("sgx.isvsnv = 7")
    assert piece["set"] == {"sgx.isvsvn": 7}
    (piece,) = lint('loader.evn.TOKEN = "hunter2"')
    assert (piece["remove"], "hunter2" in str(piece)) == (["loader.evn.TOKEN"], False)


def test_threads_and_epc(lint):
    found = {piece["id"]: piece for piece in lint(WHOLE, "--threads", "8", "--epc", "93M")}
    assert found["max_threads"]["set"] == {"sgx.max_threads": 11}
    assert "exceeds the EPC" in found["enclave_size"]["text"]
    assert "malloc_arena_max" in found
    assert (
        lint(WHOLE + 'loader.env.MALLOC_ARENA_MAX = "1"\nsgx.max_threads = 11', "--threads", "8")
        == []
    )


def test_a_templates_variables_are_not_guessed(lint):
    text = (
        WHOLE
        + """sgx.enclave_size = "{{ size }}"
    sgx.max_threads = {{ threads }}
    sgx.edmm_enable = {{ 'true' if env.get('EDMM', '0') == '1' else 'false' }}
    sgx.trusted_files = [{% for path in python.get_sys_path(entrypoint) %}"file:{{ path }}",{% endfor %}
      "file:{{ gramine.runtimedir() }}/"]
    fs.mounts = [{ path = "/app", uri = "file:{{ entrypoint }}" }]
    sgx.preheat = true"""
    )
    assert [piece["remove"] for piece in lint(text, "--threads", "64")] == [["sgx.preheat"]]


def test_a_pasted_manifest(lint):
    pasted = "\ufeffHere is my manifest:\r\n```toml\r\n    sgx.thread_num = 4\r\n```\r\n"
    assert lint(pasted) == lint("sgx.thread_num = 4")


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), ("a = 1\nsgx.debug = tru", "line 2"), ("sgx.debug = {% if %}", "line 1")],
)
def test_bad_input(cli, text, message):
    Path("bad").write_text(text)
    outcome = cli("lint", "bad")
    assert outcome.status == 1
    assert message in outcome.err


@pytest.mark.parametrize(
    "path",
    [*rig.ROOT.glob("examples/*/*.template"), *rig.ROOT.glob("manifests/overlays/*")],
    ids=lambda p: p.name,
)
def test_our_own_manifests_have_no_mistakes(lint, path):
    assert not any(piece["error"] for piece in lint(path.read_text()))


def test_an_edit_would_lose_files_sealed_to_the_measurement(lint):
    mount = 'fs.mounts = [{type="encrypted", path="/d", uri="file:d", key_name="_sgx_mrenclave"}]'
    (piece,) = lint(f'{WHOLE}sgx.max_threads = 32\nsgx.trusted_files = ["file:app"]\n{mount}')
    assert "files in d unreadable" in piece["price"]


def test_unknown_fields_of_a_mount_are_reported_in_the_order_of_the_file():
    fields = [f"zz{number}" for number in (3, 7, 1, 5, 0, 6, 2, 4)]
    mount = {"path": "/data", "uri": "file:data"} | dict.fromkeys(fields, 1)
    mistakes = check.mistakes(Manifest({"fs": {"mounts": [mount]}}), (1, 9))
    assert [mistake.edits[0].path[-1] for mistake in mistakes] == fields
