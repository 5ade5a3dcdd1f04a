"""What Occlum's host, its library OS and its command print."""

from ...running.runtime_messages import RuntimeMessages
from ...running.shortages import RUST_ALLOCATION
from ..sdk.messages import SDK_MESSAGES

# Occlum is written in Rust. Unlike a program, it panics if its own heap is full.
_FULL_LIBOS_HEAP = (
    rf"panicked at '{RUST_ALLOCATION}",
    r"SGX protected file I/O error: .*Cannot allocate memory",
)

OCCLUM_MESSAGES = RuntimeMessages(
    name="occlum",
    built_on=SDK_MESSAGES,
    output=r"occlum-pal: |failed to boot up LibOS|Error = E[A-Z]{2,12} \(#\d|ENOMEM \(#12, "
    r"|SGX protected file I/O error|occlum_libos|\[(?:ERROR| WARN| INFO|DEBUG|TRACE)\]\[T\d+\]\[#",
    prose=r"(?i)\bocclum\b",
    marks=r"occlum-pal: ",
    start_failures=(
        r"occlum-pal: (?:occlum_ecall_(?:init|new_process) returns|Failed to run the init process"
        r"|The init process exit with code|FSGSBASE enablement check failed)",
        r"failed to boot up LibOS: |invalid arguments for LibOS: ",
        r"Error: .*(?:not initialized as an Occlum instance|Occlum image and enclave are not built"
        r"|current Occlum instance (?:is running|has not been started)|AESM service is not started)",
    ),
    start_remedies=(
        (
            r"not initialized as an Occlum instance|Occlum image and enclave are not built",
            "The folder is no built instance of Occlum. Run from the one where `occlum build` ran.",
        ),
        (
            r"current Occlum instance is running",
            "The instance of Occlum is running already. Wait for it to end.",
        ),
        (
            r"current Occlum instance has not been started",
            "`occlum exec` needs the instance's server. Run `occlum start` first.",
        ),
        (r"AESM service is not started", "Intel's aesmd service is not running. Start it."),
        (r"FSGSBASE enablement check failed", "Occlum needs FSGSBASE. Use Linux 5.9 or later."),
        (
            r"boot up LibOS: ENOENT|occlum_ecall_new_process returns ENOENT",
            "Occlum cannot find the program or its loader. Give the path that it has below image/. "
            "After adding a file there, save the instance's files and run `occlum build`.",
        ),
    ),
    shortages={
        "refused_memory": (
            r"occlum-pal: .*\bENOMEM\b",
            # Occlum gives ENOMEM for a bad address too, so only some of its reasons count.
            r"ENOMEM \(#12, Out of memory\): (?:not enough memory|run out of"
            r"|failed to (?:create|alloc)|[Cc]an't (?:allocate|find a free))",
            *_FULL_LIBOS_HEAP,
        ),
        "full_libos_heap": _FULL_LIBOS_HEAP,
        "refused_thread": (
            r"occlum-pal: .*Out of TCS",
            r"execute a LibOS thread \(host tid = \d+\): Unknown SGX error",
        ),
    },
)
