"""`tune`: its decisions on scripted times, its patches, and the whole of it against Gramine."""

import json
from types import SimpleNamespace

import pytest

from sgxprof.manifests import patch, preloading
from sgxprof.manifests.edits import AddEntries, key_path
from sgxprof.manifests.install import Install
from sgxprof.manifests.manifest import Manifest
from sgxprof.tools.workflows.tune.equipment import available_to

from .. import rig
from ..enclaves import DELAYS, contents, repairing_example
from ..scenes import ARENAS, SIZE


def tune(machine, folder, output, *arguments, **options):
    debug = ["--debug-gramine", rig.PREFIXES["debug"]]
    argv = [rig.SGXPROF, "tune", "-o", output, "--format", "json", *debug, *arguments]
    return machine.run(argv, folder, **options)


def test_the_tuned_manifest_and_the_patch_both_work(release, tmp_path):
    folder, command = release.example("malloc_arenas"), ["gramine-sgx", "malloc_arenas", "200"]
    before = contents(folder)
    done = tune(release, folder, tmp_path / "t", "--", *command, knobs=DELAYS, check=True)
    result = json.loads(done.stdout)
    assert (result["set"][ARENAS], contents(folder)) == ("1", before)
    assert any("MRENCLAVE" in text for text in result["warnings"])
    sign = ["gramine-sgx-sign", "-k", "../example-key.pem", "-o", tmp_path / "app.manifest.sgx"]
    release.run([*sign, "-s", tmp_path / "app.sig", "-m", result["manifest"]], folder, check=True)
    assert release.run(["gramine-sgx", tmp_path / "app", "1"], folder).stdout == "48 characters\n"
    release.run(["patch", "--dry-run", "-p0", "-i", result["patch"]], folder, check=True)


SHRINKS = """#include <stdio.h>
#include <sys/sysinfo.h>
int main(void) { struct sysinfo s; sysinfo(&s); FILE *f = fopen("out", "w"); return fprintf(f, "%d", s.totalram > 1 << 29) < 0; }
"""


def test_a_changed_file_rejects_a_change_unless_check_accepts_it(release, tmp_path):
    extra = 'sgx.allowed_files = ["file:out"]\n'
    folder = release.example(
        "shrinks", source=SHRINKS, template=lambda t: t.replace("256M", "1G") + extra
    )
    knobs, command = {"PAGE_ADD_NS": 2000}, ["--", "gramine-sgx", "shrinks"]
    strict = json.loads(tune(release, folder, tmp_path / "a", *command, knobs=knobs).stdout)
    assert (strict["set"], strict["trials"][0]["reason"]) == ({}, "it changed out")
    lenient = tune(release, folder, tmp_path / "b", "--check", "test -s out", *command, knobs=knobs)
    assert SIZE in json.loads(lenient.stdout)["set"]
    wrong = tune(release, folder, tmp_path / "c", "--check", "false", *command)
    assert (wrong.returncode, "unchanged manifest" in wrong.stderr) == (1, True)


def test_a_changed_file_is_found_among_thousands(release, tmp_path):
    extra = 'sgx.allowed_files = ["file:many/"]\n'
    source = SHRINKS.replace('"out"', '"many/z/out"')
    folder = release.example(
        "crowded", source=source, template=lambda text: text.replace("256M", "1G") + extra
    )
    (folder / "many/z").mkdir(parents=True)
    for number in range(10_100):
        (folder / f"many/{number}").touch()
    command = ["--", "gramine-sgx", "crowded"]
    done = tune(release, folder, tmp_path / "t", *command, knobs={"PAGE_ADD_NS": 2000})
    result = json.loads(done.stdout)
    assert (result["set"], result["trials"][0]["reason"]) == ({}, "it changed many/z/out")
    assert not (folder / "many/z/out").exists()


def test_sealed_data_is_never_touched(debug, tmp_path):
    folder, command = (
        repairing_example(debug),
        ["--budget", "8", "--timeout", "8", "--", "gramine-sgx", "repairs"],
    )
    before = contents(folder)
    refused = tune(debug, folder, tmp_path / "a", *command)
    assert (refused.returncode, "--scratch-mounts" in refused.stderr) == (1, True)
    tune(debug, folder, tmp_path / "b", "--scratch-mounts", *command, check=True)
    assert contents(folder) == before


WHOSE_MALLOC = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
int main(void) { Dl_info i; dladdr(dlsym(RTLD_DEFAULT, "malloc"), &i); return puts(i.dli_fname) < 0; }
"""


@pytest.mark.packages("libtcmalloc-minimal4", "libmimalloc2.0")
def test_each_allocator_really_serves_the_program_once_it_is_patched_in(release):
    folder = release.example("whose_malloc", source=WHOSE_MALLOC)
    source = folder / "whose_malloc.manifest.template"
    template, original = source.read_text(), Manifest.load(folder / "whose_malloc.manifest.sgx")
    install = Install.at(release.prefix / "bin/gramine-sgx")
    command = SimpleNamespace(manifest=original, install=install, wrapper=[], command=[])
    allocators = [each for each in available_to(command).preloads if each.role == "malloc"]
    assert [allocator.name for allocator in allocators] == ["tcmalloc", "mimalloc"]
    for allocator in allocators:
        source.write_text(template)
        entries = preloading.new_entries(original, [allocator]).items()
        additions = [AddEntries(key_path(key), added) for key, added in entries]
        diff = patch.unified(source, preloading.new_values(original, [allocator]), additions)
        release.run(["patch", source], folder, input=diff.decode(), emulated=False, check=True)
        release.example("whose_malloc")
        done = release.run(["gramine-sgx", "whose_malloc"], folder, check=True, timeout=60)
        assert done.stdout == f"/preload/{allocator.path.name}\n"
