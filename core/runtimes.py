"""Lists the runtimes for enclaves other than Gramine, with what the common code must know of each.

How a runtime is recorded is in its launcher (collectors/runtimes), and how its recordings are read
is in its model (analyzers/runtimes).
"""

from dataclasses import dataclass
from typing import Literal

# This is how an explanation names its runtime.
Runtime = Literal["gramine", "sgx-sdk", "occlum", "open-enclave", "other"]


@dataclass(frozen=True, kw_only=True)
class KnownRuntime:
    name: Runtime  # Its recordings have this name too.
    title: str  # This is its name within a sentence.
    usual_command: str
    # Whether sgxprof counts its calls under their own names, where it can look into it at all.
    names_calls: bool


RUNTIMES: dict[str, KnownRuntime] = {
    runtime.name: runtime
    for runtime in (
        KnownRuntime(name="sgx-sdk", title="Intel's SDK", usual_command="./APP", names_calls=True),
        KnownRuntime(
            name="occlum", title="Occlum", usual_command="occlum run APP", names_calls=True
        ),
        KnownRuntime(
            name="open-enclave",
            title="Open Enclave",
            usual_command="./HOST ENCLAVE",
            names_calls=True,
        ),
    )
}


def names_calls(runtime: str) -> bool:
    """Tell whether a runtime, by its name in a recording or an explanation, has named calls."""
    return runtime in RUNTIMES and RUNTIMES[runtime].names_calls
