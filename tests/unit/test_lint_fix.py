"""`lint --fix`. That Gramine accepts the results is tested in tests/gramine/test_lint.py."""

import contextlib
from pathlib import Path

import pytest

from sgxprof.core.errors import SgxprofError
from sgxprof.manifests import template

from .. import mutations

OLD = """# Our shop
libos.entrypoint = "/shop"
sgx.thread_num = 16  # too few
sgx.max_threads = 96

# The C library
fs.mount.lib.type = "chroot"
fs.mount.lib.path = "/lib"
fs.mount.lib.uri = "file:{{ gramine.runtimedir() }}"
sgx.protected_files = ["file:records"]
sgx.trusted_files = ["file:shop", "file:{{ gramine.runtimedir() }}/"]
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_old_manifest_is_migrated(cli, newline):
    Path("old").write_text(OLD, newline=newline)
    assert cli("lint", "old", "--gramine=1.9", "--fix", "-o", "new").status == 0
    assert Path("old").read_text() == OLD
    text = Path("new").read_text()
    data = template.parse(text, "new").data
    assert data["sgx"]["max_threads"] == 96 and "thread_num" not in data["sgx"]
    assert [(mount["path"], mount["type"]) for mount in data["fs"]["mounts"]] == [
        ("/lib", "chroot"),
        ("/records", "encrypted"),
    ]
    assert all(comment in text for comment in ("# Our shop", "# too few", "# The C library"))
    assert cli("lint", "new", "--gramine=1.9", "--fix", "-o", "again").status == 0
    assert Path("again").read_bytes() == Path("new").read_bytes()


def test_what_needs_the_user_is_not_guessed(cli):
    Path("old").write_text(OLD + 'sgx.file_check_policy = "sometimes"\n')
    done = cli("lint", "old", "--gramine=1.9", "--fix", "-o", "new")
    assert (done.status, Path("new").exists()) == (1, False)
    assert "sgx.file_check_policy" in done.err


@pytest.mark.parametrize("version", [(1, 7), (1, 9)])
def test_a_fix_leaves_no_error_and_is_stable(version):
    mended = 0
    for seed in range(15):
        text = mutations.mutated(seed, version)[1]
        with contextlib.suppress(SgxprofError):
            fixed = mutations.fix(text, version)
            mended += fixed != text
            assert (mutations.errors(fixed, version), mutations.fix(fixed, version)) == ([], fixed)
    assert mended


def test_graphenes_forms_and_a_mistake_in_one_branch(cli):
    branch = "{% if attest %}\nsgx.remote_attestation = 1\n{% endif %}\n"
    Path("old").write_text(OLD.replace("gramine.", "graphene.") + branch)
    done = cli("lint", "old", "--gramine=1.9", "--fix")
    assert "graphene" not in done.out
    assert branch.replace("= 1", '= "dcap"') in done.out


@pytest.mark.parametrize(
    ("line", "hint"),
    [("sgx.max_threads = 8", "sgx.max_threads is set twice"), ("sys.stack.size = 2M", "in quotes")],
)
def test_what_is_no_toml_is_named(cli, line, hint):
    Path("old").write_text(f"{OLD}{line}\n")
    assert hint in cli("lint", "old").err


def test_a_table_that_moved_to_another_section_is_moved(cli):
    layout = 'ioctl_structs.reading = [ { name = "count", size = 8, direction = "in" } ]\n'
    Path("old").write_text(f"{OLD}sgx.{layout}")
    done = cli("lint", "old", "--gramine=1.9", "--fix")
    assert done.status == 0
    assert f"sys.{layout}" in done.out


def test_the_header_of_a_table_that_moved_is_removed(cli):
    layout = 'reading = [ { name = "count", size = 8 } ]\n'
    Path("old").write_text(f"{OLD}[sgx.ioctl_structs]\n{layout}")
    done = cli("lint", "old", "--gramine=1.9", "--fix")
    assert (done.status, "sgx.ioctl_structs" in done.out) == (0, False)
    assert f"sys.ioctl_structs.{layout}" in done.out


@pytest.mark.parametrize(
    ("lines", "version"),
    [
        ('loader.environment.DATABASE = "/data/shop.db"', "1.9"),
        ('sgx.trusted_file = ["file:prices.csv"]', "1.9"),
        ('[loader.env]\nsgx.trusted_files = ["file:prices.csv"]', "1.9"),
        ('fs.mounts = [{ path = "/d", uri = "file:d", type = "encrypted", seal = "own" }]', "1.9"),
        ('loader.argv0_override = "till"', "1.9"),
        ('loader.preload = "file:libsysdb.so,file:libhooks.so"', "1.9"),
        ("fs.root.enable_recovery = true", "1.8"),
    ],
)
def test_a_setting_that_the_program_may_need_is_not_deleted(cli, lines, version):
    Path("old").write_text(f"{OLD}{lines}\n")
    done = cli("lint", "old", f"--gramine={version}", "--fix", "-o", "new")
    assert (done.status, Path("new").exists()) == (1, False)
    assert "move or remove it yourself" in done.err


def test_an_unknown_key_that_gramine_ignores_stays(cli):
    Path("old").write_text(f'{OLD}loader.entrypoint = "file:libsysdb.so"\nshop.colour = "red"\n')
    assert 'shop.colour = "red"' in cli("lint", "old", "--gramine=1.7", "--fix").out


def test_a_key_that_does_nothing_is_deleted(cli):
    Path("old").write_text(f'{OLD}loader.argv0_override = "shop"\nsgx.nonpie_binary = true\n')
    done = cli("lint", "old", "--gramine=1.9", "--fix")
    assert done.status == 0
    assert "argv0_override" not in done.out and "nonpie_binary" not in done.out


def test_a_setting_in_colour_is_kept(cli):
    Path("old").write_text(f'{OLD}\x1b[32msys.stack.size = "2M"\x1b[0m\n')
    assert '\nsys.stack.size = "2M"\n' in cli("lint", "old", "--gramine=1.9", "--fix").out


@pytest.mark.parametrize("mark", ["+", "+ ", "> ", "12  "])
def test_a_setting_behind_a_mark_does_not_become_a_comment(cli, mark):
    Path("old").write_text(f'{OLD}{mark}sys.stack.size = "2M"\n')
    done = cli("lint", "old", "--gramine=1.9", "--fix")
    assert (done.status, done.out) == (1, "")
    assert "line 12" in done.err
