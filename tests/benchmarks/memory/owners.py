"""Whether a planted owner of most memory is found, and whether each runtime's flag shrinks it."""

from dataclasses import replace

from sgxprof.core.units import format_size

from ...memory_owners import GO, JAVA, NODE, PLANTED, PYTHON, SMALL_JVM, THREADS, recorded
from ..targets import report

JAVA_FLAGS = f"-Xmx128m {SMALL_JVM} -Xss256k"
GARBAGE = replace(NODE, command="node table.js garbage")
WASM = replace(NODE, command="node table.js wasm", size="32G", keys={"sgx.edmm_enable": True})
GO_GARBAGE = replace(GO, command="./table garbage")

# Each entry has a program, the same with some flags, and the reservations that those should shrink.
FLAGS = [
    (
        THREADS,
        THREADS.changed(keys={"loader.env.MALLOC_ARENA_MAX": "2", "sys.stack.size": "512K"}),
        ["malloc_arenas", "thread_stacks"],
    ),
    (
        PYTHON.changed(keys={"loader.env.OPENBLAS_NUM_THREADS": None}),
        PYTHON,
        ["openblas_buffers"],
    ),
    (
        JAVA,
        JAVA.changed(flags=JAVA_FLAGS),
        ["jvm_heap", "jvm_collector", "jvm_class_space", "jvm_code_cache", "jvm_stacks"],
    ),
    (
        GARBAGE,
        GARBAGE.changed(flags="--max-old-space-size=48 --max-semi-space-size=2 --jitless"),
        ["v8_heap", "v8_young_heap", "v8_code_range"],
    ),
    (WASM, WASM.changed(flags="--disable-wasm-trap-handler"), ["v8_wasm"]),
    (GO_GARBAGE, GO_GARBAGE.changed(keys={"loader.env.GOGC": "10"}), ["go_arenas"]),
]


def owners(machine, temporary):
    for number, (language, planted) in enumerate(PLANTED.items()):
        memory = recorded(machine, temporary / f"owners-{number}", planted.case)["memory"]
        error = planted.error(memory)
        figure = f"{format_size(planted.found_bytes(memory))} of {planted.mib} MiB, {error:+.1%}"
        report(f"{language}: `{planted.name}`", figure, "first, within 10%", abs(error) <= 0.1)
        gap = sum(owner["bytes"] for owner in memory["owners"]) / memory["peak_bytes"] - 1
        report(f"{language}: owners against the total", f"{gap:+.2%}", "2%", abs(gap) <= 0.02)


def flags(machine, temporary):
    for number, (plain, limited, ids) in enumerate(FLAGS):
        before = recorded(machine, temporary / f"plain-{number}", plain)
        after = recorded(machine, temporary / f"limited-{number}", limited)
        for owner_id in ids:
            old, new = _bytes(before, owner_id), _bytes(after, owner_id)
            figure = f"{format_size(old)} to {format_size(new)}"
            report(
                f"`{owner_id}` with its flag",
                figure,
                "smaller",
                new < old and "failed" not in after,
            )


def _bytes(result, owner_id):
    return sum(owner["bytes"] for owner in result["memory"]["owners"] if owner["id"] == owner_id)


PARTS = (owners, flags)
