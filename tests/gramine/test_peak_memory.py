"""The peak that sgxprof reads from the LibOS's counter, against the enclave's own list of mappings."""

from ..builders import PROGRAMS
from ..enclaves import newest

# The counter also has Gramine's own mappings, which the program's /proc/self/maps leaves out.
GRAMINES_OWN_BYTES = 8 << 20


def test_the_peak_does_not_grow_with_memory_that_was_given_back(release):
    folder = release.example(
        "churns_memory",
        source=(PROGRAMS / "churns_memory.c").read_text(),
        changes={"sgx.debug": True, "sgx.enclave_size": "1G"},
    )
    done = release.record(folder, "--once", "--", "gramine-sgx", "churns_memory")
    mapped_bytes = int(done.stdout)
    (peak_bytes,) = newest(folder).facts.runs[0].peak_bytes.values()
    print(f"The peak is {peak_bytes:,} bytes, and the mappings have {mapped_bytes:,}.")
    assert mapped_bytes <= peak_bytes <= mapped_bytes + GRAMINES_OWN_BYTES
