"""The peak that sgxprof reads from the LibOS's counter, against the enclave's own list of mappings."""

import pytest

from sgxprof.manifests import install

from ..builders import PROGRAMS
from ..enclaves import newest

# The counter also has Gramine's own mappings, which the program's /proc/self/maps leaves out.
GRAMINES_OWN_BYTES = 8 << 20


def test_the_peak_does_not_grow_with_memory_that_was_given_back(release):
    folder = release.example(
        "churns_memory",
        source=(PROGRAMS / "churns_memory.c").read_text(),
        # Placed at random, the program and its heaps can leave no gap for the last, large block.
        changes={
            "sgx.debug": True,
            "sgx.enclave_size": "1G",
            "loader.insecure__disable_aslr": True,
        },
    )
    done = release.record(folder, "--once", "--", "gramine-sgx", "churns_memory")
    mapped_bytes = int(done.stdout)
    (peak_bytes,) = newest(folder).facts.runs[0].peak_bytes.values()
    assert mapped_bytes <= peak_bytes <= mapped_bytes + GRAMINES_OWN_BYTES


@pytest.mark.parametrize(("version", "has_peak"), [("1.3.1", False), ("1.4", True)])
def test_the_peak_of_a_libos_that_miscounts_is_not_kept(debug, cli, monkeypatch, version, has_peak):
    folder = debug.example("healthy")
    monkeypatch.chdir(folder)
    for name, value in debug.environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(install, "_version", lambda *_: version)
    done = cli("record", "--passes=stacks", "--repeat=1", "--", "gramine-sgx", "healthy", "10")
    assert done.status == 0, done.err
    assert any(run.peak_bytes for run in newest(folder).facts.runs) == has_peak
