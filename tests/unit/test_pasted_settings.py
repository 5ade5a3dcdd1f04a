"""The settings of Intel's SDK and of Occlum, whole or in part, and the facts pasted beside them."""

import json
from pathlib import Path

import pytest

from sgxprof.core import Recording
from sgxprof.core.units import GIB, KIB, MIB

from ..commands import stored_bytes
from ..enclave_configs import ACCEPTED, REFUSED, config, elements
from .test_pastes import pasted, table, times  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def linted(cli):
    def run(text, *options):
        Path("file").write_text(text, encoding="utf-8")
        return by_id(cli("lint", "file", *options, "--format=json").json)

    return run


def by_id(result):
    return {piece["id"]: piece for piece in result["advice"]}


@pytest.mark.parametrize("body", [*ACCEPTED, *REFUSED])
def test_errors_are_what_sgx_sign_refuses(linted, body):
    assert any(piece["error"] for piece in linted(config(body)).values()) == (body in REFUSED)


def test_a_user_region_needs_both_bits(linted):
    body = elements(UserRegionSize=MIB, HeapInitSize=MIB, MiscMask="0xFFFFFFFE")
    (piece,) = linted(config(body)).values()
    assert piece["set"] == {"MiscSelect": "0x1", "MiscMask": "0xffffffff"}


def test_what_cannot_grow(linted):
    body = elements(ReservedMemInitSize=MIB, ReservedMemMaxSize=8 * GIB, TCSNum=2, TCSMaxNum=9)
    assert list(linted(config(body))) == ["reserved_cannot_grow", "tcs_cannot_grow"]
    assert linted(config(body + elements(MiscSelect=1))) == {}
    assert linted(config(body), "--threads=12")["more_tcs"]["set"] == {
        "TCSNum": 12,
        "TCSMaxNum": 12,
    }


@pytest.mark.parametrize(
    ("body", "key"),
    [
        (elements(HeapMaxSize=GIB), "HeapMaxSize"),
        (elements(HeapMaxSize=8 * GIB, HeapInitSize=GIB, MiscSelect=1), "HeapInitSize"),
        (elements(ReservedMemMaxSize=GIB), "ReservedMemMaxSize"),
        (elements(StackMaxSize=16 * MIB, TCSNum=64), "StackMaxSize"),
    ],
)
def test_the_largest_part_is_to_be_lowered(linted, body, key):
    assert f"Lower {key}" in linted(config(body), "--epc=188M")["larger_than_epc"]["text"]


@pytest.mark.parametrize("surround", ["I have {} there.", config("...\n{}\n...")])
def test_an_excerpt_is_not_blamed_for_what_it_lacks(linted, surround):
    body = elements(UserRegionSize=MIB, HeapInitSize=GIB, TCSMinPool=8)
    assert linted(surround.format(body), "--threads=8") == {}


def occlum(edmm=False, **limits):
    usual = {
        "user_space_size": "300MB",
        "kernel_space_heap_size": "32MB",
        "kernel_space_stack_size": "1MB",
        "max_num_of_threads": 32,
    }
    sections = {"resource_limits": usual | limits, "feature": {"enable_edmm": edmm}}
    return json.dumps(sections | {"env": {"default": ["TOKEN=hunter2"]}}, indent=2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (occlum(), ["more_threads"]),
        (occlum(edmm=True, user_space_max_size="64GB", kernel_space_heap_max_size="9GB"), []),
        (occlum(edmm=True, user_space_size="1MB", user_space_max_size="2MB"), []),
        (occlum(edmm=True, user_space_size="6GB"), ["initial_size"]),
        (occlum(edmm=True, user_space_size="17GB", user_space_max_size="1GB"), ["bad_value", "larger_than_epc"]),
        (occlum(user_space_max_size="100MB", max_num_of_threads=90), ["bad_value"]),
        (occlum(edmm="true", max_num_of_threads=90), ["bad_value"]),
        (occlum(edmm=True).replace('"300MB"', '"3MB", "user_space_size": "4MB"'), ["repeated_key"]),
        ('"resource_limits": {\n  "max_num_of_threads": 28\n},', ["more_threads"]),
    ],
)  # fmt: skip
def test_occlums_limits(linted, text, expected):
    found = linted(text, "--threads=90", "--epc=8G")
    assert [name for name in found if name != "enclave_size"] == expected


@pytest.mark.parametrize("key", ["user_space_max_size", "kernel_space_heap_max_size"])
def test_without_edmm_occlum_builds_the_maximum(linted, key):
    for piece in linted(occlum(**{key: "6GB"}), "--epc=4G").values():
        assert piece["text"].startswith(f"Lower resource_limits.{key}")


OCCLUM_RUNS = f"$ time ./a{times(2)}$ time occlum run /bin/a{times(30)}"


@pytest.mark.parametrize(
    "part",
    [
        '"user_space_size": "8GB",',
        '{\n  "resource_limits": {\n    "user_space_size": "8GB",\n    ...\n  },\n  ...\n}',
        '{\n  "resource_limits": {\n    "user_space_size": "8GB", // hunter2\n  }\n}',
        '-    "user_space_size": "300MB",\n+    "user_space_size": "8GB",',
        'resource_limits.user_space_size = "8GB"',
        "$ jq '.resource_limits.user_space_size = \"8GB\"' Occlum.json",
        '{"level": "hunter2"}\n' + occlum(user_space_size="8GB"),
        occlum(user_space_size="8GB")[:-30],
        occlum(user_space_size="8GB") + "\n$ occlum build\n" + config(elements(TCSNum=32)),
    ],
)
def test_a_part_of_occlums_settings(pasted, part):
    result = pasted(f"I set:\n```\n{part}\n```\n{OCCLUM_RUNS}")
    assert (result["wall_s"]["native"], result["wall_s"]["sgx"]) == (2, 30)
    assert result["memory"]["enclave_bytes"] == pytest.approx(8 * GIB, rel=0.01)
    assert list(by_id(result)) == ["enclave_size"]
    assert b"hunter2" not in stored_bytes("out")


HEAP = elements(HeapMaxSize=hex(8 * GIB))
SECRETS = "<!-- hunter2 --><hunter2>1</hunter2><HeapSize>424242</HeapSize><ProdID>31337</ProdID>"


@pytest.mark.parametrize(
    "part",
    [
        config(HEAP + SECRETS),
        HEAP,
        config(HEAP + SECRETS)[:-10],
        config(f"-{elements(HeapMaxSize=MIB)}+{HEAP}"),
        f"{HEAP}<!-- {elements(HeapMaxSize=MIB)} -->",
    ],
)
def test_the_sdks_settings_in_a_paste(pasted, part):
    result = pasted(f"{part}\nNative:{times(2)}SGX:{times(30)}{table(9000)}")
    assert (result["runtime"], result["wall_s"]["native"]) == ("sgx-sdk", 2)
    assert (result["causes"][0]["id"], result["counts"]["ocalls"]) == ("startup", None)
    assert "HeapMaxSize" in by_id(result)["enclave_size"]["text"]
    assert not any(secret in stored_bytes("out") for secret in (b"hunter2", b"424242", b"ProdID"))


def test_settings_do_not_count_the_calls(pasted):
    result = pasted(f"{HEAP}SGX:{times(30)}")
    assert result["counts"]["ocalls"] is None and "transitions" not in result["negligible"]


def test_settings_of_another_runtime_are_left_out(pasted):
    result = pasted(f"With the SDK I had {HEAP}$ time gramine-sgx a{times(3)}")
    assert (result["runtime"], result["advice"]) == ("gramine", [])
    assert "Enclave.config.xml was left out" in pasted.text


def emmt(stack_kib, heap_kib, name="/home/hunter2/enclave.signed.so"):
    return (
        f'Enclave: "{name}"\n  [Peak stack used]: {stack_kib} KB\n'
        f"  [Peak heap used]:  {heap_kib} KB\n  [Peak reserved memory used]:  0 KB\n"
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", {"HeapMaxSize": 8 * MIB, "StackMaxSize": 128 * KIB}),
        (
            config(elements(HeapMaxSize=8 * GIB, HeapInitSize=8 * GIB, StackMaxSize=128 * KIB)),
            {"HeapMaxSize": 8 * MIB, "HeapInitSize": 8 * MIB},
        ),
        (
            config(elements(HeapMaxSize=5200 * KIB, StackMaxSize=MIB, ReservedMemMaxSize=GIB)),
            {"HeapMaxSize": 8 * MIB, "StackMaxSize": 128 * KIB, "ReservedMemMaxSize": MIB},
        ),
    ],
)
def test_the_peaks_of_sgx_emmt_size_the_enclave(pasted, settings, expected):
    result = pasted(f"{settings}\n$ sgx-gdb ./app\n(gdb) run\n{emmt(9, 5124)}{emmt(40, 80)}")
    changes = {key: value for piece in result["advice"] for key, value in piece["set"].items()}
    assert changes == {key: hex(size) for key, size in expected.items()}
    assert (result["runtime"], result["memory"]["peak_bytes"]) == ("sgx-sdk", 5164 * KIB)
    assert b"hunter2" not in stored_bytes("out")


def test_the_peaks_of_two_enclaves_are_not_mixed(cli):
    Path("paste").write_text(emmt(9, 80, "a.so") + emmt(9, 9000, "b.so"))
    done = cli("import", "-o", "out", "paste")
    assert done.status == 1 and "several enclaves" in done.err


SECTION = "[    0.51] sgx: EPC section 0x70200000-0x75f7ffff\n"
DETECTED = "  SGX features\n    {}  SGX2  \u2714  EXINFO\n    Total EPC size: {}\n"


@pytest.mark.parametrize(
    ("text", "mib", "level"),
    [
        (f"$ dmesg | grep -i sgx\n{SECTION}", 93.5, None),
        (f"May 01 10:00:00 hunter2 kernel: {SECTION}" * 2, 93.5, None),
        ("intel_sgx: EPC bank 0x70200000-0x75f80000\n", 93.5, None),
        (
            "sgx: EPC section 0x2000000000-0x20ffffffff\nsgx: EPC section 0x4000000000-0x40ffffffff\n",
            8192,
            None,
        ),
        ("output\n" * 200_000 + SECTION + "output\n" * 50_000, 93.5, None),
        (DETECTED.format("\u2718", "93.5MiB"), 93.5, 1),
        (DETECTED.format("\u2714", "16.0GiB (no integrity protection)"), 16384, 2),
        (DETECTED.format("\u2714", "0.0MiB"), 0, 2),
        ("EPC size on the platform: 98041856\n", 93.5, None),
    ],
    ids=range(9),
)
def test_the_size_of_the_epc(pasted, text, mib, level):
    pasted(text)
    machine = Recording.load("out").facts.machine
    assert (machine.epc_bytes, machine.sgx_level) == (mib * MIB or None, level)
    assert b"hunter2" not in stored_bytes("out")
