"""The OCALLs of a start and of a fork, which differ between builds, and the host's calls before them."""

import pytest

from sgxprof.analyzers.explanation import build
from sgxprof.analyzers.runtimes.gramine import tally
from sgxprof.analyzers.runtimes.models import choose_costs
from sgxprof.analyzers.runtimes.span import Span
from sgxprof.core.statistics import Estimate

from ..builders import COSTS, recording


def transitions(writes, starting, **gramine):
    """In OCALLs, from the host's count, with a calibration that has the cost of a start."""
    calls = {"pwrite64": writes, "pread64": starting}
    made = recording(0.5, load_s=(), syscalls=calls, costs=COSTS | {"start": 0.02}, **gramine)
    cause = {cause.id: cause for cause in build(made, choose_costs(made)).causes}["transitions"]
    return Estimate(cause.low_s, cause.seconds, cause.high_s) * (1 / COSTS["ocall"])


@pytest.mark.parametrize(
    ("version", "build_type", "starting"),
    [("1.9", "debug", 1389), ("1.9", "release", 686), ("1.7", "release", 224)],
)
def test_only_that_builds_start_is_taken_out_of_transitions(version, build_type, starting):
    found = transitions(5000, starting, version=version, build=build_type)
    assert found.value == pytest.approx(5000, rel=0.01)


def test_a_start_with_another_runtime_is_within_the_range():
    found = transitions(2000, 686, version="1.9", build="debug")
    assert found.low < 2000 < found.high


def from_host(cores, **calls):
    made = recording(0.5, load_s=(), syscalls=calls, machine={"cores": cores})
    made.facts.runs[-1].failed_syscalls = {}
    return tally.without_probe(Span(made), [], []).ocalls


def test_the_topology_of_cores_that_may_not_be_used_is_no_ocall():
    """A container with 2 of 128 cores. The loader reads 2,000 files, and the enclave opens 20."""
    found = from_host(2, open=2020, fstat=20, read=2000, close=2020)
    assert found.value == 60


def test_the_programs_folders_are_not_taken_for_the_topology():
    """The loader reads 58 files, and the program lists 2,000 folders and reads a pipe as often."""
    found = from_host(2, open=2058, getdents64=4000, read=2058, close=2058)
    assert found.value == pytest.approx(10_000, rel=0.01)


def test_the_range_allows_for_a_launcher_that_reads_all_of_its_files():
    assert from_host(2, openat=900, read=900, close=900).low == 0
