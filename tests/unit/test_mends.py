"""From Gramine's log of failed calls to the cause of a failure, and the line that mends it."""

from pathlib import Path

import pytest

from sgxprof.collectors.runtimes.gramine import mends, refusals, refused_calls
from sgxprof.core.units import GIB
from sgxprof.manifests.manifest import Manifest
from sgxprof.tools.workflows.mend_search import MendTrial, diagnose

MANIFEST = Manifest({"sgx": {"enclave_size": "64M", "max_threads": 4, "trusted_files": []}})


def opened(path, result, flags="O_RDONLY"):
    return f'[P1:T1:app] trace: ---- openat(AT_FDCWD, "{path}", {flags}, 0000) = {result}'


def suspects(*lines):
    return mends.suspects(
        refused_calls.read(lines), MANIFEST, limits=mends.SizeLimits(free_bytes=GIB)
    )


def test_an_untrusted_file_is_found_by_its_whole_path():
    Path("data").mkdir()
    Path("data/in").touch()
    (suspect,) = suspects(
        '[P1:T1:app] trace: ---- chdir("data") = 0x0',
        '[P1:T1:app] trace: ---- openat(AT_FDCWD, "in", O_RDONLY, 0000) ...',
        "[P1:T2:app] trace: ---- getpid() = 0x1",
        "[P1:T1:app] trace: ---- return from openat(...) = -13",
    )
    assert suspect.add == {"sgx.trusted_files": ["file:data/in"]}
    (entry,) = mends.changes(MANIFEST, [suspect])["sgx.trusted_files"]
    assert entry["sha256"].startswith("e3b0c442")


def test_what_every_program_provokes_is_no_suspect():
    Path("libx.so.1").touch()
    assert not suspects(
        opened("/etc/ld.so.cache", -2),
        opened("/usr/lib/locale/C.utf8/LC_CTYPE", -2),
        opened("/no/such/file", -2),
        opened("/libx.so.1", -13),
        opened("/lib/libx.so.1", "0x3"),
        "[P1:T1:app] warning: Unsupported system call rseq",
        "[P1:T1:app] trace: ---- mremap(0x1000, 0x1000, 0x2000, 1) = -38",
    )


def test_a_name_that_does_not_exist_is_not_kept_and_no_copy_may_write_it():
    Path("out").mkdir()
    (suspect,) = suspects(opened("out/hunter2", -13, "O_WRONLY|O_CREAT"))
    assert suspect.add == {"sgx.allowed_files": ["file:out/"]}
    assert "hunter2" not in suspect.cause + suspect.remark
    assert not suspect.can_be_tried


def test_a_refused_arena_comes_after_a_real_shortage():
    first, second = suspects(
        "error: There are no available TCS pages left for a new thread!",
        "[P1:T1:app] trace: ---- mmap(0, 0x8000000, PROT_NONE, MAP_NORESERVE, -1, 0x0) = -12",
    )
    assert (first.set, first.is_usually_harmless) == ({"sgx.max_threads": 8}, False)
    assert second.is_usually_harmless


def test_an_enclave_grows_by_at_least_what_was_refused():
    line = "[P1:T1:app] trace: ---- mmap(0, 0x6400000, PROT_READ|PROT_WRITE, 0, -1, 0x0) = -12"
    assert suspects(line)[0].set == {"sgx.enclave_size": "256M"}


def suspect(name, **details):
    return mends.Suspect(subject=name, cause=name, add={"list": [name]}, **details)


def search(*, needed, refused):
    """Diagnoses a program that meets `refused`, and then fails at the first need that is unmended."""

    def run(mended):
        names = {each.subject for each in mended}
        lacking = [name for name in needed if name not in names]
        met = [each for each in refused if each.subject not in names]
        met += [suspect(name) for name in lacking[:1] if name != "a bug"]
        return MendTrial(worked=not lacking, ending=1, suspects=met)

    return diagnose(run([]), run)


def test_only_the_refusals_that_matter_are_named():
    found = search(needed=["a", "b"], refused=[suspect("later"), suspect("other")])
    assert (found.cause, found.add, found.is_confirmed) == ("a, and b", {"list": ["a", "b"]}, True)


def test_missing_calls_are_named_together():
    names = ["setresgid", "setresuid"]
    lines = [f"[P1:T1:app] warning: Unsupported system call {name}" for name in names]
    unmended = MendTrial(worked=False, ending=2, suspects=suspects(*lines))
    found = diagnose(
        unmended, lambda mended: MendTrial(worked=len(mended) == 2, ending=0, suspects=[])
    )
    assert found.cause == "Gramine lacks the system calls setresuid and setresgid"


def test_mends_that_there_was_no_time_to_tell_apart_are_not_all_blamed():
    unmended = MendTrial(worked=False, ending=1, suspects=[suspect("a"), suspect("b")])
    trials = iter([MendTrial(worked=True, ending=0, suspects=[])])
    found = diagnose(unmended, lambda mended: next(trials, None))
    assert (found.cause, found.add) == ("a, or b", {"list": ["a", "b"]})
    assert "no time to find out" in found.remedy


def test_a_refusal_is_not_blamed_for_the_programs_own_failure():
    refused = [suspect("config"), suspect("passwd", is_usually_harmless=True, can_be_tried=False)]
    assert search(needed=["a bug"], refused=refused).cause == ""


def test_a_mend_that_cannot_be_tried_is_not_called_confirmed():
    found = search(needed=["a bug"], refused=[suspect("config"), suspect("x", can_be_tried=False)])
    assert (found.cause, found.is_confirmed) == ("x", False)


@pytest.mark.parametrize(
    ("detail", "code", "remedy"),
    [
        ("Failed to perform relocations on ELF file", -4, "another kind of ELF file"),
        ("Failed to bookkeep memory for all LOAD segments of DYN ELF file", -16, "too small"),
    ],
)
def test_a_bad_entrypoint_is_no_lack_of_memory(detail, code, remedy):
    log = (
        f"error: {detail}\n"
        "error: Could not map loader entrypoint binary into memory and then relocate it\n"
        f"error: PAL failed Unable to load loader entrypoint: {code}\n"
    )
    assert remedy in refusals.diagnose(log, 1)
