"""The size that `explain` advises must hold the program wherever ASLR loads it."""

ONE_BLOCK = """#include <stdlib.h>
int main(void) { void *volatile block = malloc(29 << 20); return !block; }
"""
# In an enclave of 64M, which is half as large again as the peak, about one start in four fails.
STARTS = 20


def test_a_large_block_fits_the_advised_size_at_every_start(release):
    folder = release.example(
        "one_block",
        source=ONE_BLOCK,
        template=lambda text: text.replace("256M", "1G").replace("threads = 12", "threads = 4"),
    )
    release.record(folder, "--repeat=1", "--", "gramine-sgx", "one_block")
    (piece,) = (
        piece for piece in release.explain(folder)["advice"] if piece["id"] == "enclave_size"
    )
    smaller = release.example("one_block", changes=piece["set"])
    runs = [release.run(["gramine-sgx", "one_block"], smaller) for _ in range(STARTS)]
    assert [run.returncode for run in runs] == [0] * STARTS, piece["set"]
