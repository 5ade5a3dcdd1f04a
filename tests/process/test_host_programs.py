"""How a host program's files show its runtime and its mode. None of the programs is run."""

import subprocess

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
