"""`record` without Gramine: plain commands, the runner, and the plan."""

import dataclasses
import shutil
from pathlib import Path

import pytest

from sgxprof.collectors.runtimes.gramine import command, gramine_profiler
from sgxprof.core import SgxprofError
from sgxprof.manifests import mounts
from sgxprof.manifests.manifest import Manifest
from sgxprof.tools.workflows import plan, plan_text, repeats

from ..commands import SEALED


def test_repeats_and_interleaving():
    assert [repeats.most_rounds(wall_s) for wall_s in (0.01, 2, 6, 600)] == [15, 7, 1, 1]


EVERYTHING = ["timing", "direct", "ocall_outer", "syscalls", "aex", "ocall_inner"]


@pytest.mark.parametrize(
    ("manifest", "options", "passes"),
    [
        ("", {}, EVERYTHING),
        ("", {"build": "release"}, ["timing", "direct", "syscalls"]),
        (SEALED % "_sgx_mrsigner", {}, ["timing", "syscalls"]),
        (SEALED % "provisioned", {}, ["timing", "syscalls"]),
        (SEALED % "provisioned", {"scratch_mounts": True}, EVERYTHING),
        (SEALED % "k" + 'fs.insecure__keys.k = "00"', {}, EVERYTHING),
        ('fs.root = {type = "encrypted", uri = "file:."}', {}, ["timing", "syscalls"]),
        (
            'sgx.protected_mrenclave_files = ["file:db"]',
            {"scratch_mounts": True},
            ["timing", "syscalls"],
        ),
        (SEALED % "_sgx_mrsigner", {"yes": True}, ["timing", "syscalls"]),
        ('sgx.remote_attestation = "dcap"', {}, EVERYTHING),
    ],
)
def test_which_passes_run(plan_for, manifest, options, passes):
    made = plan_for(manifest, **options)
    assert made.passes == passes
    assert all(skip.remedy for skip in made.skipped)


def test_gramine_direct_never_sees_sealed_files(plan_for):
    with pytest.raises(SgxprofError, match="--scratch-mounts"):
        plan_for(SEALED % "_sgx_mrenclave", command="gramine-direct app")
    with pytest.raises(SgxprofError, match="could destroy"):
        plan_for(SEALED % "_sgx_mrenclave", native="sh -c 'gramine-direct app'")


def test_an_old_gramine_direct_gets_no_copy_without_landlock(plan_for, monkeypatch):
    target = plan_for("").target
    old = dataclasses.replace(target, install=dataclasses.replace(target.install, version="1.7"))
    monkeypatch.setattr(command, "landlock_version", lambda: 0)
    with pytest.raises(SgxprofError, match="write anywhere"):
        old.direct_job(None, [])


def test_a_native_command_is_kept_from_sealed_files(plan_for):
    assert "native" in plan_for(SEALED % "k", native="true --data=plain/x").passes
    assert "native" not in plan_for(SEALED % "k", native="true --data=./db/x").passes


def test_scratch_mounts_replace_only_sealed_ones(tmp_path):
    Path("db").mkdir()
    original = Manifest.parse(
        SEALED.replace("}]", '}, {path = "/a", uri = "file:a"}]') % "k", "test"
    )
    changed = mounts.with_scratch_mounts(original, tmp_path / "s")
    assert [mount["uri"] for mount in mounts.mounts(changed)] == [f"file:{tmp_path}/s/0", "file:a"]
    assert mounts.sealed_paths(original) == ["db"]


def test_wrappers_are_kept(plan_for):
    made = plan_for("", command="env A=1 gramine-sgx app x", native="true x")
    assert made.target.running(Path("/g"), Path("/copy")) == ["env", "A=1", "/g", "/copy", "x"]
    assert made.native == ["env", "A=1", "true", "x"]


def test_dear_passes_are_predicted(plan_for, monkeypatch):
    made = plan_for('sgx.allowed_files = ["file:out/"]')
    assert "Copies of the program get throwaway copies of: out/" in plan_text.describe(made)
    assert plan.out_of_proportion(made, "ocall_inner", plain_run_s=3, ocalls=300_000) is None
    assert plan.out_of_proportion(made, "ocall_inner", plain_run_s=600, ocalls=5_000_000) is None
    assert (
        "--passes timing,"
        in plan.out_of_proportion(made, "ocall_inner", plain_run_s=5, ocalls=5_000_000).remedy
    )
    assert (
        plan.out_of_proportion(
            plan_for("", passes=["ocall_inner"]), "ocall_inner", plain_run_s=5, ocalls=5_000_000
        )
        is None
    )

    usage = shutil.disk_usage(".")._replace(free=4 << 30)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(gramine_profiler, "can_free_as_it_reads", lambda: False)
    assert (
        "half the free space"
        in plan.out_of_proportion(made, "ocall_inner", plain_run_s=3, ocalls=300_000).reason
    )
