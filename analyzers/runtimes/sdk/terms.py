"""The names that Intel's SGX SDK has for its own calls and for the settings of an enclave."""

from ..calls.terms import RuntimeTerms, SizeSetting
from ..shortage_remedies import ShortageRemedies

_ADDING_A_WORKER = "create the enclave with one worker for it"

TERMS = RuntimeTerms(
    lock_ocall_prefixes=("sgx_thread_",),
    wait_ocall="sgx_thread_wait_untrusted_event_ocall",
    wake_and_wait_ocall="sgx_thread_setwait_untrusted_events_ocall",
    locking_functions=(
        "sgx_thread_mutex_lock",
        "sgx_thread_rwlock_rdlock",
        "sgx_thread_rwlock_wrlock",
    ),
    try_lock_function="sgx_thread_mutex_trylock",
    exception_handlers=("trts_handle_exception", "internal_handle_exception", "continue_execution"),
    worker_ecalls=("sl_init_switchless", "sl_run_switchless_tworker"),
    adding_a_worker={"ecall": _ADDING_A_WORKER, "ocall": _ADDING_A_WORKER},
    settings_file="Enclave.config.xml",
    heap=SizeSetting("HeapMaxSize"),
    initial_heap=SizeSetting("HeapInitSize"),
    least_heap=SizeSetting("HeapMinSize"),
    stack=SizeSetting("StackMaxSize"),
    tcs_key="TCSNum",
    out_of_tcs_error="SGX_ERROR_OUT_OF_TCS",
    error_names={
        0x1: "SGX_ERROR_UNEXPECTED",
        0x2: "SGX_ERROR_INVALID_PARAMETER",
        0x3: "SGX_ERROR_OUT_OF_MEMORY",
        0x4: "SGX_ERROR_ENCLAVE_LOST",
        0x5: "SGX_ERROR_INVALID_STATE",
        0x1001: "SGX_ERROR_INVALID_FUNCTION",
        0x1006: "SGX_ERROR_ENCLAVE_CRASHED",
        0x1007: "SGX_ERROR_ECALL_NOT_ALLOWED",
        0x1009: "SGX_ERROR_STACK_OVERRUN",
    },
    out_of_memory_code=0x3,
    running_on_hardware="build it with SGX_MODE=HW, and record it on a machine with SGX",
)
SHORTAGE_REMEDIES = ShortageRemedies(
    memory_setting="HeapMaxSize in Enclave.config.xml (and HeapInitSize, unless MiscSelect is 1)",
    more_threads="Raise TCSNum in Enclave.config.xml, and sign the enclave again.",
)
