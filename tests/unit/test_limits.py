"""Every reader is linear in its input, and says when it stops reading."""

from pathlib import Path

import pytest

from sgxprof.collectors.imports import pastes, time_output
from sgxprof.collectors.running import load_output
from sgxprof.collectors.running.lines import lines_between
from sgxprof.collectors.runtimes.gramine import gramine_log
from sgxprof.core.errors import SgxprofError
from sgxprof.core.facts import Run
from sgxprof.manifests import expansion, patch
from sgxprof.manifests.manifest import Manifest


def test_no_part_of_a_huge_number_is_read():
    for number in ("9" * 30, "1" + ",000" * 12):
        assert gramine_log.parse(f"# of EEXITs: {number}").counters == []
    assert not time_output.read(f"real 1m{'9' * 30}s", Run(pass_name="timing"))


def test_a_load_that_prints_no_figures_has_none():
    assert load_output.parse("Type  Ops/sec\nTotals  ---\n", "memtier", 1) == (None, None)
    text = "Complete requests: 5\nTime per request: 1.2.3 [ms] (mean)\n"
    assert load_output.parse(text, "ab", 1) == (5, None)


def test_a_load_that_prints_too_much(monkeypatch):
    monkeypatch.setattr(load_output, "MAX_CHARACTERS", 10)
    with pytest.raises(SgxprofError, match="--requests"):
        load_output.parse("Complete requests: 5\n", "ab", 1)


def test_a_long_line_of_a_log_is_not_read_in_pieces():
    path = Path("log")
    path.write_text("x" * ((1 << 16) - 15) + "# of EEXITs: 123456\n# of AEXs: 7\n")
    reader = gramine_log.LogReader()
    reader.read_lines(lines_between(path, 0, path.stat().st_size))
    assert [(block.eexit, block.aex) for block in reader.log.counters] == [(None, 7)]
    assert reader.text == "[sgxprof left out 1 line]\n# of AEXs: 7\n"


def test_import_says_that_it_skipped_a_long_line(cli):
    Path("log").write_text("Gramine is starting\n" + "." * 200_000)
    assert cli("import", "log").status == 0
    assert "1 line of over 65,536" in cli("explain", "--format=json").json["warnings"][0]


def test_import_reads_the_middle_of_a_long_text(cli):
    half = ("x" * 7000 + "\n") * 600
    Path("log").write_text(f"{half}real 0m9.0s\n{half}")
    assert cli("import", "log").status == 0
    assert cli("explain", "--format=json").json["wall_s"]["sgx"] == 9


@pytest.mark.parametrize(
    ("line", "count", "message"),
    [
        ("\n", pastes.MAX_LINES, "over 5,000,000 lines"),
        ("real 1.0\n", pastes.MAX_RUNS, "over 1,000 timed runs"),
    ],
)
def test_import_refuses_too_much(cli, line, count, message):
    Path("log").write_text(line * (count + 1))
    outcome = cli("import", "-o", "out", "log")
    assert (outcome.status, message in outcome.err, Path("out").exists()) == (1, True, False)


@pytest.mark.parametrize("command", ["import", "lint"])
def test_a_huge_file_is_refused(cli, command):
    with Path("huge").open("wb") as file:
        file.truncate((256 << 20) + 1)
    assert "over 256 MiB" in cli(command, "huge").err


def test_an_endless_file_is_refused(cli):
    assert "over 256 MiB" in cli("lint", "/dev/zero").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sgx." + "a." * 600 + "b = 1", "nested over 32 deep"),
        ("sgx.a = " + "[" * 5000 + "]" * 5000, "nested over 32 deep"),
        ("sgx." + "a" * 600 + " = 1", "over 512 characters"),
        ("sgx.max_threads = " + "9" * 5000, "over 64 bits"),
        ("sgx.max_threads = 0x" + "f" * 5000, "over 64 bits"),
        ("".join(f"sgx.k{n} = 1\n" for n in range(5001)), "over 5,000 keys"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "calls itself"),
        ('# {{ {}.pop("X") }}', "KeyError"),
        ('# {{ "a" * 10**10 }}', "over 512 MiB of memory"),
        ('# {{ "a".center(10**10) }}', "over 512 MiB of memory"),
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "CPU"),
    ],
    ids=lambda text: text[:24],
)
def test_lint_refuses_what_is_over_a_limit(cli, monkeypatch, text, message):
    monkeypatch.setattr(expansion, "MAX_CPU_S", 1)
    Path("app.manifest").write_text(f'libos.entrypoint = "/a"\n{text}\n')
    outcome = cli("lint", "app.manifest")
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert message in outcome.err


@pytest.mark.parametrize("size", ["9" * 400 + "G", "9" * 19 + "G", "\u0661G"])
def test_a_size_that_gramine_cannot_read(cli, size):
    Path("app.manifest").write_text(f'sgx.enclave_size = "{size}"\n', encoding="utf-8")
    advice = cli("lint", "app.manifest", "--format=json").json["advice"]
    assert advice[0]["id"] == "invalid_value"


def test_a_signed_manifest_is_no_template(cli):
    Path("app.manifest.sgx").write_text('sgx.trusted_files = ["file:{{cookie cutter}}/a"]\n')
    assert cli("lint", "app.manifest.sgx").status == 0


def test_a_patch_reads_the_template_a_fixed_number_of_times(monkeypatch):
    parse, calls = patch.template.parse, []
    monkeypatch.setattr(patch.template, "parse", lambda *both: calls.append(1) or parse(*both))
    text = 'loader.env = { A = "b" }\n' + "".join(f"sgx.k{n} = 1\n" for n in range(300))
    patched = patch.apply(text, {"loader.env.B": "c"})
    assert Manifest.parse(patched, "").data["loader"] == {"env": {"A": "b", "B": "c"}}
    assert len(calls) < 20


def test_names_that_are_not_utf8(cli):
    Path("caf\udce9\x1b.log").write_text("Gramine is starting\n")
    Path("caf\udce9.txt").write_text("x\n")
    Path("l" * 255).write_text("real 0m1.0s\n")
    outcome = cli("import", "-o", "r\udce9", "caf\udce9\x1b.log", "caf\udce9.txt", "l" * 255)
    assert (outcome.status, "\x1b" in outcome.err) == (0, False)
    warnings = cli("explain", "r\udce9", "--format=json").json["warnings"]
    assert "Not recognised, and left out: caf\\udce9.txt" in warnings
