"""Derives Gramine's unit costs from the times that `sgxprof calibrate` measured.

A unit cost is the seconds that one event costs in an enclave, such as an OCALL (a call out to the
host), a trap (an instruction that Gramine must emulate) or a page fault. A kernel is a small loop that
repeats one operation, and is timed both in an enclave and natively. docs/calibrate.md lists the costs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from ....core.compare import compare_times
from ....core.statistics import ZERO, Estimate, mean
from ....core.units import GIB, KIB, MIB, PAGE_BYTES

# A kernel's name has its arguments after colons, beginning with a size in bytes.
SMALL_WRITE = "write:16"
_LARGE_WRITE_BYTES = 256 * KIB
LARGE_WRITE = f"write:{_LARGE_WRITE_BYTES}"
PAGE_WRITE = f"write:{PAGE_BYTES}"
# These read a word from each page of a working set, and the second makes an OCALL after each pass.
# The 256 pages fit the second-level TLB and cache of any SGX CPU, so only an exit makes them miss.
WALK = f"walk:{MIB}"
WALK_AND_YIELD = f"walk_and_yield:{MIB}"
# Gramine hashes a trusted file in chunks of this size.
CHUNK = 16 * KIB
FORKED_BYTES = 16 * MIB
# The kernel that measures each of the costs per byte.
STREAMS = {
    "hash_byte": f"sequential_read:{CHUNK}:trusted",
    "encrypt_byte": f"sequential_write:{CHUNK}:encrypted",
    "decrypt_byte": f"sequential_read:{CHUNK}:encrypted",
    "pipe_byte": f"pipe:{CHUNK}",
}

# By a kernel's name, the seconds that one operation took in each round.
Times = dict[str, list[float]]


@dataclass
class Measurements:
    """All the times of one calibration. Memory kernels are named without their size."""

    # The size of the enclave in which the times of `enclave` were taken.
    enclave_bytes: int
    native: Times = field(default_factory=dict)
    enclave: Times = field(default_factory=dict)
    # The times in an enclave that adds its pages on demand (EDMM).
    edmm: Times = field(default_factory=dict)
    # The times in an enclave that is larger than the EPC, the memory that holds enclaves.
    beyond_epc: Times = field(default_factory=dict)
    # The times that an empty program took natively.
    native_start_s: list[float] = field(default_factory=list)
    # The times that it took in enclaves of two sizes, by the size in bytes.
    start_s: dict[int, list[float]] = field(default_factory=dict)
    # Whether this Gramine maps a trusted file, so that reading one makes no OCALL.
    maps_trusted_files: bool = False


def derive(measured: Measurements) -> dict[str, Estimate]:
    """Return the unit costs by name. A cost is absent if a kernel that it needs did not run."""
    native = measured.native
    inside = measured.enclave

    def added(name: str, times: Times = inside) -> Estimate:
        """Return how much longer the kernel's operation takes in an enclave than natively."""
        return compare_times(before=native[name], after=times[name]).difference

    def first_touch(times: Times) -> Estimate:
        """Return the cost of a fresh page, without the zeroing that a reused page needs too."""
        return added("map_fresh", times) - mean(inside["map_again"])

    small_bytes, large_bytes = sorted(measured.start_s)
    small_start_s = measured.start_s[small_bytes]
    large_start_s = measured.start_s[large_bytes]
    build_gib = compare_times(before=small_start_s, after=large_start_s).difference * (
        GIB / (large_bytes - small_bytes)
    )
    # Gramine answers getppid inside, and makes one OCALL for sched_yield.
    ocall = (added("yield") - added("getppid")).clipped()

    instructions = {
        "trap_syscall": compare_times(before=inside["getppid"], after=inside["syscall"]).difference,
        "trap_cpuid": added("cpuid"),
        "trap_rdtsc": added("rdtsc"),
    }
    # A trap includes a signal, so an instruction that got no more expensive than one did not trap.
    signal = mean(native["signal"])
    costs = {name: cost for name, cost in instructions.items() if cost.value > signal.value / 2}
    if "trap_rdtsc" in costs:
        # A trapped RDTSC makes an OCALL for the time, which is charged separately.
        costs["trap_rdtsc"] -= ocall + mean(native["yield"])
    costs["trap"] = costs.get("trap_cpuid", instructions["trap_syscall"])
    # A CPUID that traps is never executed, so its native time, a VM exit's, is no part of the trap.
    # A debug build does more for a raw SYSCALL, so the cheaper of the two is the barer trap.
    bare_trap = instructions["trap_syscall"]
    if "trap_cpuid" in costs and mean(inside["cpuid"]).value < bare_trap.value:
        bare_trap = mean(inside["cpuid"])
    reading_chunk = ZERO if measured.maps_trusted_files else ocall

    def ocall_byte() -> Estimate:
        return (added(LARGE_WRITE) - added(SMALL_WRITE)) * (1 / _LARGE_WRITE_BYTES)

    # Each formula is a function, so that one whose kernel did not run fails alone.
    formulas: dict[str, Callable[[], Estimate]] = {
        "ocall": lambda: ocall,
        # This is what work and an OCALL cost together, beyond what each costs alone.
        "ocall_refill": lambda: added(WALK_AND_YIELD) - added(WALK) - added("yield"),
        "ocall_byte": ocall_byte,
        "file_write": lambda: added(PAGE_WRITE) - added("yield") - ocall_byte() * PAGE_BYTES,
        "time_query": lambda: added("clock"),
        "thread": lambda: added("thread"),
        "libos_call": lambda: mean(inside["getppid"]),
        "host_call": lambda: Estimate.spanning(
            mean(native[SMALL_WRITE]).value, mean(native["yield"]).low
        ),
        # Nothing in user space forces an exit (AEX) on demand, so it is what is left of a trap.
        "aex": lambda: bare_trap - ocall - signal,
        "build_gib": lambda: build_gib,
        "start": lambda: (
            compare_times(before=measured.native_start_s, after=small_start_s).difference
            - build_gib * (small_bytes / GIB)
        ),
        "first_touch": lambda: first_touch(inside),
        "host_fault": lambda: mean(native["map_fresh"]),
        "zero_page": lambda: mean(inside["map_again"]),
        "first_touch_beyond_epc": lambda: first_touch(measured.beyond_epc),
        "epc_reload": lambda: added("scan", measured.beyond_epc),
        "edmm_page": lambda: added("map_fresh", measured.edmm),
        "edmm_remove": lambda: (
            compare_times(
                before=measured.edmm["map_fresh"], after=measured.edmm["map_again"]
            ).difference
        ),
        "fork": lambda: added("fork:0") - build_gib * (measured.enclave_bytes / GIB),
        "fork_byte": lambda: (added(f"fork:{FORKED_BYTES}") - added("fork:0")) * (1 / FORKED_BYTES),
        "hash_byte": lambda: (added(STREAMS["hash_byte"]) - reading_chunk) * (1 / CHUNK),
        "encrypt_byte": lambda: added(STREAMS["encrypt_byte"]) * (1 / CHUNK),
        "decrypt_byte": lambda: added(STREAMS["decrypt_byte"]) * (1 / CHUNK),
        "pipe_byte": lambda: added(STREAMS["pipe_byte"]) * (1 / CHUNK),
        "cache_miss": lambda: added("memory_random"),
    }
    for name, formula in formulas.items():
        try:
            costs[name] = formula()
        except KeyError:
            continue
    return {name: cost.clipped() for name, cost in sorted(costs.items())}
