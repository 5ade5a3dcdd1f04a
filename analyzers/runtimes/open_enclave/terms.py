"""The names that Open Enclave has for its own calls and for the settings of an enclave."""

from ....core.units import PAGE_BYTES
from ....manifests.open_enclave import conf
from ..calls.terms import RuntimeTerms, SizeSetting

_WAKE_AND_WAIT = "oe_sgx_thread_wake_wait_ocall"
_SWITCHLESS_SETTING = (
    "in the OE_ENCLAVE_SETTING_CONTEXT_SWITCHLESS that the enclave is created with"
)

TERMS = RuntimeTerms(
    lock_ocall_prefixes=("OE_OCALL_THREAD_", _WAKE_AND_WAIT),
    wait_ocall="OE_OCALL_THREAD_WAIT",
    wake_and_wait_ocall=_WAKE_AND_WAIT,
    locking_functions=("oe_mutex_lock", "oe_rwlock_rdlock", "oe_rwlock_wrlock"),
    try_lock_function="pthread_mutex_trylock",
    worker_ecalls=(
        "oe_sgx_init_context_switchless_ecall",
        "oe_sgx_switchless_enclave_worker_thread_ecall",
    ),
    worker_ocalls=("oe_sgx_sleep_switchless_worker_ocall", "oe_sgx_wake_switchless_worker_ocall"),
    counts_fallbacks_apart=True,
    adding_a_worker={
        "ecall": f"add one to NumTCS and to max_enclave_workers {_SWITCHLESS_SETTING}",
        "ocall": f"add one to max_host_workers {_SWITCHLESS_SETTING}",
    },
    settings_file=conf.NAME,
    heap=SizeSetting("NumHeapPages", unit_bytes=PAGE_BYTES),
    stack=SizeSetting("NumStackPages", unit_bytes=PAGE_BYTES),
    tcs_key="NumTCS",
    out_of_tcs_error="OE_OUT_OF_THREADS",
    error_names={
        1: "OE_FAILURE",
        2: "OE_BUFFER_TOO_SMALL",
        3: "OE_INVALID_PARAMETER",
        4: "OE_REENTRANT_ECALL",
        5: "OE_OUT_OF_MEMORY",
        7: "OE_UNEXPECTED",
        9: "OE_NOT_FOUND",
        10: "OE_INTEGER_OVERFLOW",
        19: "OE_ENCLAVE_ABORTING",
        20: "OE_ENCLAVE_ABORTED",
    },
    out_of_memory_code=5,
    running_on_hardware="record it on a machine with SGX, without OE_ENCLAVE_FLAG_SIMULATE",
)
