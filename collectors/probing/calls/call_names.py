"""Names the ECALLs and OCALLs of a host program, which the probe knows only by numbers.

A name is the kind of call and its function, such as `ecall add`. A function without a symbol is
named by its index in the enclave's interface file (EDL), as in `ocall #3`. If two enclaves have a
call of one name, each gets its enclave's file too, as in `ecall enclave.signed.so:add`.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ....core.probed import Calls
from .elf_files import base_name
from .memory import CallMemory
from .runtime import ProbedRuntime

# These are in the order of `enum call_kind`.
_KIND_NAMES = ("ecall", "ocall", "switchless ecall", "switchless ocall")


class _Function(NamedTuple):
    kind: str
    name: str
    enclave_file: str


@dataclass(frozen=True, kw_only=True)
class CallNames:
    by_id: list[str]
    # Calls that were made have no name because these files lack symbols.
    stripped_files: list[str]

    def by_name(self, calls_by_id: Mapping[int, Calls]) -> dict[str, Calls]:
        """Return the counts under the calls' names, and add up those that have the same name."""
        named: dict[str, Calls] = {}
        for call, calls in calls_by_id.items():
            name = self.by_id[call]
            named[name] = named.get(name, Calls()) + calls
        return named


def name_calls(memory: CallMemory, runtime: ProbedRuntime, *, made: Collection[int]) -> CallNames:
    """Name every call that the probe knows. `made` has the ids of those that the program made."""
    calls = memory.calls
    # A running program registers an enclave before its calls, so the enclaves are read second.
    enclaves = memory.enclaves
    functions = []
    stripped_files = []
    for call_id, call in enumerate(calls):
        enclave = enclaves[call.enclave]
        name, path = runtime.name_call(call, enclave)
        if not name and call_id in made and base_name(path) not in stripped_files:
            stripped_files.append(base_name(path))
        function = _Function(
            kind=_KIND_NAMES[call.kind],
            name=name or f"#{call.index}",
            enclave_file=base_name(enclave.path),
        )
        functions.append(function)

    called = {functions[call_id] for call_id in made}
    namesakes = Counter((function.kind, function.name) for function in called)
    names = []
    for function in functions:
        if namesakes[function.kind, function.name] > 1:
            names.append(f"{function.kind} {function.enclave_file}:{function.name}")
        else:
            names.append(f"{function.kind} {function.name}")
    return CallNames(by_id=names, stripped_files=stripped_files)
