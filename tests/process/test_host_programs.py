"""How a host program's files show its runtime and its mode. None of them makes an enclave."""

import subprocess
import sys

import psutil
import pytest

from sgxprof.collectors.runtimes import launchers
from sgxprof.core.facts import FORMAT, Facts


def compiled(path, source, *options):
    command = ["cc", "-s", "-o", path, "-x", "c", "-", "-x", "none", *options]
    subprocess.run(command, input=source, text=True, check=True)
    return str(path)


@pytest.mark.parametrize("wrapper", [[], ["env", "A=1"]])
@pytest.mark.parametrize("is_in_a_library", [False, True])
@pytest.mark.parametrize(
    ("class_name", "is_simulated"), [("17EnclaveCreatorSim", True), ("16EnclaveCreatorHW", False)]
)
def test_a_stripped_static_host_of_the_sdk_shows_its_mode(
    tmp_path, class_name, is_simulated, is_in_a_library, wrapper
):
    constant = f'const char name[] = "{class_name}";'
    main = "extern const char name[]; int main(void) { return *name; }"
    if is_in_a_library:
        compiled(tmp_path / "libhost.so", constant, "-shared", "-fPIC")
        program = compiled(tmp_path / "app", main, f"-L{tmp_path}", "-lhost", "-Wl,-rpath,$ORIGIN")
    else:
        program = compiled(tmp_path / "app", constant + main)
    launcher = launchers.recognise([*wrapper, program])
    facts = Facts(format=FORMAT, created="", runtime=launcher.runtime)
    launcher.describe(facts)
    assert (facts.runtime, facts.simulated) == ("sgx-sdk", is_simulated)
    assert "linked statically" in launcher.probe_problem()


LOAD = "ctypes.CDLL(sys.argv[1])"
MAP_FOR_READING = "mmap.mmap(os.open(sys.argv[1], os.O_RDONLY), 0, prot=mmap.PROT_READ)"


def inspected(path, *, use):
    """What sgxprof makes of a process that uses the file at `path` in that way."""
    script = f"import ctypes, mmap, os, sys; held = {use}; print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as child:
        assert child.stdout.readline() == b"\n"
        return launchers.Unknown.inspect(psutil.Process(child.pid))


@pytest.mark.parametrize(
    ("name", "is_simulated"), [("libsgx_urts_sim.so", True), ("libsgx_urts.so.2.0.108.0", False)]
)
def test_a_process_that_only_reads_the_sdks_library_has_no_enclave(tmp_path, name, is_simulated):
    library = compiled(tmp_path / name, "int answer(void) { return 1; }", "-shared", "-fPIC")
    assert inspected(library, use=MAP_FOR_READING) is None
    enclave = inspected(library, use=LOAD)
    assert (enclave.runtime, enclave.is_simulated) == ("sgx-sdk", is_simulated)


def test_a_folder_that_is_named_after_the_sdks_library_makes_no_enclave(tmp_path):
    folder = tmp_path / "libsgx_urts_notes"
    folder.mkdir()
    library = compiled(folder / "libother.so", "int answer(void) { return 1; }", "-shared", "-fPIC")
    assert inspected(library, use=LOAD) is None
