"""The OCALLs of a start and of a fork, which differ between builds, and the host's calls before them."""

import pytest

from sgxprof.analyzers.runtimes.gramine.figures import FIRM, boot, generation, gramine_figures
from sgxprof.manifests.install import Install

from .. import rig

FORKS = r"""
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    for (int left = atoi(argv[argc - 1]); left--; wait(NULL))
        if (!fork())
            _exit(0);
}
"""


@pytest.mark.parametrize(
    "name", ["debug", "release", pytest.param("old", marks=pytest.mark.optional)]
)
def test_the_ranges_hold_gramines_counts(name, tmp_path):
    if name == "old" and (problem := rig.missing_old()):
        pytest.skip(problem)
    machine = rig.Rig(name, tmp_path / name)
    gramine = Install.at(machine.prefix / "bin/gramine-sgx").summary
    folder = machine.example("forks", source=FORKS)
    empty, forked = (machine.ledger(["gramine-sgx", "forks", n], folder) for n in (0, 2))

    start, fork = FIRM * boot("start", gramine).ocalls, FIRM * generation(gramine).empty_fork
    assert start.low <= empty["ocalls"] <= start.high
    assert fork.low <= (forked["ocalls"] - empty["ocalls"]) / 2 <= fork.high
    if name == "debug":
        assert (
            gramine_figures().linker_cpuids.traps.low
            <= empty["traps"]
            <= gramine_figures().linker_cpuids.traps.high
        )
