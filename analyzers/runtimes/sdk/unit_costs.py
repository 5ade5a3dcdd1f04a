"""Works out what single operations cost under Intel's SGX SDK, from the times of microbenchmarks.

`sgxprof calibrate` runs the microbenchmarks, which are called kernels. Each is named with its
parameter: "ecall:65536" is a call into the enclave that copies so many bytes, and "ocall:0" is a
call out of it that copies none.
"""

from ....core.statistics import Estimate, mean
from ....core.units import KIB, MIB

# This maps a kernel's name to the seconds that one operation took, in each repetition.
Times = dict[str, list[float]]

# Random reads in a buffer of this size miss most caches, but the buffer fits the smallest EPC (the
# RAM that a CPU keeps for enclaves), so none of it is swapped out.
CACHE_EXCEEDING_BYTES = 32 * MIB
# This is the kernel that makes those reads. It is run both inside the enclave and outside.
CACHE_MISS_KERNEL = f"memory_random:{CACHE_EXCEEDING_BYTES}"
_COPIED_BYTES = 64 * KIB
_COPYING_ECALL = f"ecall:{_COPIED_BYTES}"
KERNELS = ("ecall:0", _COPYING_ECALL, "ocall:0", CACHE_MISS_KERNEL)


def derive(inside: Times, native: Times) -> dict[str, Estimate]:
    """Returns each unit cost in seconds, from the times inside an enclave and without one."""
    empty_ecall = mean(inside["ecall:0"])
    native_miss = mean(native[CACHE_MISS_KERNEL])
    costs = {
        "ecall": empty_ecall,
        "ecall_byte": (mean(inside[_COPYING_ECALL]) - empty_ecall) * (1 / _COPIED_BYTES),
        "sdk_ocall": mean(inside["ocall:0"]),
        # This cost is used as a divisor, so its interval must stay away from zero.
        "native_miss": native_miss.clipped(low=native_miss.value / 2),
        # This is what a cache miss costs in an enclave beyond a native one.
        "cache_miss": mean(inside[CACHE_MISS_KERNEL]) - native_miss,
    }
    # Noise can make a difference negative, which no cost is.
    return {name: cost.clipped() for name, cost in costs.items()}
