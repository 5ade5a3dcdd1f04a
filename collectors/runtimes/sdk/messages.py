"""What programs of Intel's SDK print. The SDK itself prints little, but most copy its samples."""

from ....core.costs import SDK
from ...running.runtime_messages import (
    BAD_SIGNATURE,
    NO_DEVICE,
    NOT_SIGNED_FOR_DEBUG,
    RuntimeMessages,
)
from ...running.shortages import REPORTED

_NO_MEMORY_CODE = rf"{REPORTED}SGX_ERROR_OUT_OF_MEMORY\b"

# It has no pattern for prose, since the users of every runtime mention it.
SDK_MESSAGES = RuntimeMessages(
    name=SDK,
    output=r"\bSGX_ERROR_(?:OUT_OF|STACK)_|Intel SGX SDK Developer Reference"
    r"|Error: Out of EPC memory|Enter a character before exit",
    marks=r"SGX_ERROR_OUT_OF_",
    start_failures=(
        r"Error: (?:Invalid SGX device|Invalid enclave (?:image|signature|metadata)"
        r"|SGX device was busy|Memory map conflicted"
        r"|Enclave (?:version was invalid|was not authorized)"
        r"|Can't open enclave file|Failed to reserve memory for the enclave)",
        r"(?:Error: (?:Unexpected error occurred|Invalid parameter)|Developer Reference.*)\.\s+"
        r"Enter a character before exit",
        r"Error code is 0x20(?:0[013-9A-F]|1[01])\b",
        r'^[^"\n]*\bsgx_create_\w*enclave\w*(?:\(\))?:? (?:failed|returned (?:0x)?[1-9])',
    ),
    start_remedies=(
        (
            r"Invalid SGX device|SGX_ERROR_NO_DEVICE|\b0x2006\b|(?i:failed to open Intel SGX device)",
            NO_DEVICE,
        ),
        (
            r"Can't open enclave file|SGX_ERROR_ENCLAVE_FILE_ACCESS|\b0x200[fF]\b",
            "The signed enclave could not be opened. Check its path, and the folder that you run "
            "from.",
        ),
        (
            r"SGX_ERROR_MODE_INCOMPATIBLE|\b0x200[eE]\b",
            "The enclave and its host differ in their mode. Build both with the same SGX_MODE.",
        ),
        (r"SGX_ERROR_NDEBUG_ENCLAVE|\b0x2004\b", NOT_SIGNED_FOR_DEBUG),
        (
            r"Invalid enclave (?:image|signature|metadata)|Enclave version was invalid"
            r"|\b0x200[139dD]\b|SGX_ERROR_INVALID_(?:ENCLAVE\b|SIGNATURE|METADATA|VERSION)",
            BAD_SIGNATURE,
        ),
    ),
    shortages={
        "refused_memory": (_NO_MEMORY_CODE, r"(?:Error|error code 0x3): Out of memory\."),
        "enclave_not_built": (
            rf"{REPORTED}SGX_ERROR_OUT_OF_EPC\b|: Out of EPC memory",
            r"Failed to create enclave.*: Out of memory",
            r"Error: Out of memory\.\r?\nEnter a character before exit",
            rf"sgx_create_\w*enclave.*{_NO_MEMORY_CODE}",
        ),
        # A TCS is the slot that a thread needs in an enclave.
        "refused_thread": (
            rf"{REPORTED}SGX_ERROR_OUT_OF_TCS\b",
            r"(?i:error code(?: is)?:? 0x1003)\b",
        ),
    },
)
