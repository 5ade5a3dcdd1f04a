"""Throwaway copies of files, and the confinement of the programs that run on them."""

import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.running import confinement
from sgxprof.collectors.running.throwaway import ThrowawayTree
from sgxprof.core.units import MIB

needs_landlock = pytest.mark.skipif(
    not confinement.landlock_version(), reason="this kernel has no Landlock"
)


@pytest.fixture
def app(tmp_path):
    folder = tmp_path / "app"
    (folder / "out").mkdir(parents=True)
    (folder / "out/result").write_text("old")
    (folder / "input").write_text("input")
    return folder


@pytest.fixture
def tree(tmp_path):
    return ThrowawayTree(tmp_path / "files")


def filled(tree, *paths):
    assert tree.include(paths, limit_bytes=MIB)
    tree.save()
    tree.reset()


def test_each_run_starts_from_the_files_as_they_were_at_first(app, tree):
    filled(tree, app / "out")
    (app / "out/result").write_text("the user's own run")
    copy = tree.inside(app / "out")
    (copy / "result").write_text("changed")
    (copy / "more").mkdir()
    (copy / "more/new").write_text("new")
    assert tree.changes().keys() == {app / "out/result", app / "out/more/new"}

    tree.reset()

    assert {path.name: path.read_text() for path in copy.iterdir()} == {"result": "old"}
    assert tree.changes() == {}
    assert (app / "out/result").read_text() == "the user's own run"


def test_files_beside_the_copies_can_still_be_read(app, tree):
    filled(tree, app / "out")
    assert tree.inside(app / "input").read_text() == "input"


@pytest.mark.parametrize("is_absolute", [False, True])
def test_no_link_leads_from_a_writable_folder_to_a_real_file(app, tree, tmp_path, is_absolute):
    (tmp_path / "elsewhere").write_text("real")
    (app / "out/link").symlink_to(tmp_path / "elsewhere" if is_absolute else "../../elsewhere")
    (app / "alias").symlink_to("out")
    filled(tree, app / "alias")

    for name in ("link", "result"):
        tree.inside(app / "alias" / name).write_text("changed")

    assert (tmp_path / "elsewhere").read_text() == "real"
    assert (app / "out/result").read_text() == "old"


def test_a_link_to_a_file_that_is_yet_to_be_made_stays_in_the_tree(app, tree, tmp_path):
    (app / "out/link").symlink_to(tmp_path / "later")
    filled(tree, app / "out")
    tree.inside(app / "out/link").write_text("made")
    assert not (tmp_path / "later").exists()


def test_a_folder_past_the_limit_is_not_copied(app, tree):
    (app / "out/large").write_bytes(bytes(2 * MIB))
    assert not tree.include([app / "out"], limit_bytes=MIB)
    assert tree.used_bytes == 0


def confined(script, *, folder):
    rules = confinement.Confinement(folder, refuses_writes=lambda: True, refuses_connections=True)
    try:
        return subprocess.run(["sh", "-c", script], preexec_fn=rules.before_exec()).returncode
    finally:
        rules.close()


@needs_landlock
@pytest.mark.parametrize("script", ["echo x >> {}", "rm {}", "mv {} {}.old", "mkdir {}.folder"])
def test_a_confined_program_changes_only_its_own_folder(app, script):
    assert confined(script.replace("{}", str(app / "input")), folder=app / "out") != 0
    assert sorted(path.name for path in app.iterdir()) == ["input", "out"]
    assert (app / "input").read_text() == "input"
    assert confined(script.replace("{}", str(app / "out/result")), folder=app / "out") == 0


def test_without_landlock_nothing_is_removed_or_renamed(app, monkeypatch):
    monkeypatch.setattr(confinement, "landlock_version", lambda: 0)
    assert confined(f"rm {app}/input || mv {app}/input {app}/other", folder=Path("none")) != 0
    assert (app / "input").exists()
