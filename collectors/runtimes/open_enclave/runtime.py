"""Tells the session that counts calls by name what is particular to Open Enclave."""

import re

from ....core.probed import CountedEnclave
from ...probing.calls.memory import ECALL, SWITCHLESS_ECALL, CallRecord, EnclaveRecord
from ...probing.calls.runtime import CallName, DebugEnclaveList, ProbedRuntime, RuntimeCode
from .debugger import OpenEnclaveList
from .files import OpenEnclaveFile

# The runtime has these calls built in, besides those of the user's interface file (EDL).
_BUILT_IN_ECALLS = {
    0: "OE_ECALL_DESTRUCTOR",
    1: "OE_ECALL_INIT_ENCLAVE",
    3: "OE_ECALL_VIRTUAL_EXCEPTION_HANDLER",
    4: "OE_ECALL_CALL_AT_EXIT_FUNCTIONS",
}
_BUILT_IN_OCALLS = {
    1: "OE_OCALL_THREAD_WAKE",
    2: "OE_OCALL_THREAD_WAIT",
    3: "OE_OCALL_MALLOC",
    4: "OE_OCALL_FREE",
    5: "OE_OCALL_GET_TIME",
}
# The keys are those of `enum probe_trouble` in probe/common/shared.h.
_TROUBLES = {
    0: "the probe saw no enclave being created, as when the host is stripped, Open Enclave is in a "
    "plug-in, or a wrapper clears LD_PRELOAD",
    1: "a library had started threads or an enclave before the probe could step in, or has a second "
    "copy of Open Enclave",
    2: "the host's functions are not those of Open Enclave 0.19, or a debugger has changed them",
    3: "the system does not let the probe write to the host's code",
}
# Every call passes through one of these source files, which so show where the runtime was built.
_LANDMARK = re.compile(r"(.*/)(?:enclave/core/sgx/calls|host/calls|host/sgx/create)\.c")
_SOURCE_FOLDERS = ("3rdparty/", "common/", "enclave/", "host/", "include/", "libc/", "syscall/")


def runtime_sources(files: set[str]) -> set[str]:
    """Return those source files that are the runtime's own, or its C and C++ libraries'."""
    roots = {match[1] for match in map(_LANDMARK.fullmatch, files) if match}
    folders = tuple(root + folder for root in roots for folder in _SOURCE_FOLDERS)
    return {file for file in files if file.startswith(folders)}


class OpenEnclaveRuntime(ProbedRuntime):
    library_name = "_open_enclave_probe"
    simulating = (
        "create the enclave with OE_ENCLAVE_FLAG_SIMULATE, as the samples do for --simulate and "
        "EGo for OE_SIMULATION=1"
    )
    code = RuntimeCode(
        function_prefixes=("oe_", "_oe_", "__oe_"),
        ecall_bridge_prefix="ecall_",
        own_sources=runtime_sources,
    )

    def why_no_enclave(self, *, trouble: int) -> str:
        return _TROUBLES.get(trouble, _TROUBLES[0])

    def name_call(self, call: CallRecord, enclave: EnclaveRecord) -> CallName:
        is_ecall = call.kind in (ECALL, SWITCHLESS_ECALL)
        host = OpenEnclaveFile.at(enclave.host)
        if not call.bridge:
            name = (_BUILT_IN_ECALLS if is_ecall else _BUILT_IN_OCALLS).get(call.index)
        elif is_ecall:
            name = host.ecall_name(call.bridge)
        else:
            name = host.ocall_name(call.bridge)
        return CallName(name, enclave.host)

    def debug_enclaves(self, pid: int, records: list[EnclaveRecord]) -> DebugEnclaveList:
        return OpenEnclaveList(pid, runtime_paths={record.runtime for record in records})

    def add_sizes(self, enclave: CountedEnclave, record: EnclaveRecord) -> None:
        file = OpenEnclaveFile.at(record.path)
        if properties := file.properties:
            enclave.built_bytes = file.image_bytes + properties.data_bytes
            enclave.heap_bytes = properties.heap_bytes
            enclave.stack_bytes = properties.stack_bytes
            enclave.slots = properties.tcs_count
            # A host may leave it to the signed file whether the enclave is a debug one.
            enclave.debug &= properties.allows_debug
