"""Tells the session that counts calls by name what is particular to Intel's SGX SDK."""

from ....core.probed import CountedEnclave
from ...probing.calls.memory import ECALL, SWITCHLESS_ECALL, CallRecord, EnclaveRecord
from ...probing.calls.runtime import CallName, DebugEnclaveList, ProbedRuntime, RuntimeCode
from .debugger import SdkEnclaveList
from .files import SdkFile

LIBRARY = "libsgx_urts"
# The functions of the SDK's trusted runtime, which is linked into the enclave, begin with these.
_RUNTIME_FUNCTIONS = (
    "sgx_",
    "do_ecall",
    "do_ocall",
    "do_egetkey",
    "trts_",
    "enter_enclave",
    "enclave_entry",
    "__morestack",
    "sl_",
    "random_stack_",
    "internal_handle_exception",
    "continue_execution",
)
# A page is often added, or first touched, in one of these. The allocator's have two names each.
_ALLOCATOR = ("malloc", "calloc", "realloc", "memalign", "posix_memalign", "free")
_C_LIBRARY = (
    *_ALLOCATOR,
    *(f"dl{name}" for name in _ALLOCATOR),
    *("sbrk", "mm_commit", "memset", "memcpy", "memmove"),
)


class SdkRuntime(ProbedRuntime):
    library_name = "_sdk_probe"
    simulating = "build the host and the enclave with SGX_MODE=SIM"
    code = RuntimeCode(
        function_prefixes=_RUNTIME_FUNCTIONS,
        library_prefixes=(LIBRARY,),
        c_library=_C_LIBRARY,
        ecall_bridge_prefix="sgx_",
    )

    def why_no_enclave(self, *, trouble: int) -> str:
        return (
            "the probe saw no enclave being created, as when the SDK's runtime is linked statically, "
            "or a wrapper clears LD_PRELOAD"
        )

    def name_call(self, call: CallRecord, enclave: EnclaveRecord) -> CallName:
        if call.kind in (ECALL, SWITCHLESS_ECALL):
            return CallName(SdkFile.at(enclave.path).ecall_name(call.index), enclave.path)
        return CallName(SdkFile.at(enclave.host).ocall_name(call.bridge), enclave.host)

    def debug_enclaves(self, pid: int, records: list[EnclaveRecord]) -> DebugEnclaveList:
        return SdkEnclaveList(pid, runtime_path=records[0].runtime)

    def add_sizes(self, enclave: CountedEnclave, record: EnclaveRecord) -> None:
        if sizes := SdkFile.at(record.path).enclave_sizes():
            enclave.built_bytes = sizes.built_bytes
            enclave.heap_bytes = sizes.heap_bytes
            enclave.most_heap_bytes = sizes.most_heap_bytes
            enclave.stack_bytes = sizes.stack_bytes
            enclave.slots = sizes.tcs_count
            if enclave.uses_edmm:
                enclave.least_heap_bytes = sizes.least_heap_bytes
                enclave.reserved_growth_bytes = sizes.reserved_growth_bytes
                enclave.added_thread_bytes = sizes.added_thread_bytes
                enclave.pooled_slots = sizes.pooled_slots
