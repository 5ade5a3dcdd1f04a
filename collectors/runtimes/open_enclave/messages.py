"""What Open Enclave prints, and EGo, a framework on top of it with a settings file of its own."""

from ....manifests.open_enclave import EGO, RUNTIME
from ...running.runtime_messages import BAD_SIGNATURE, NOT_SIGNED_FOR_DEBUG, RuntimeMessages
from ...running.shortages import REPORTED

OPEN_ENCLAVE_MESSAGES = RuntimeMessages(
    name=RUNTIME,
    output=r"\[erthost\] |oe_result_t=|\bOE_OUT_OF_(?:MEMORY|THREADS)\b"
    r"|\[\([HE]\)[A-Z]{4,7}\] tid\(0x",
    prose=r"(?i)\bopen ?enclave\b",
    marks=r"\[erthost\] |OE_OUT_OF_",
    # These include the messages of EGo's host.
    start_failures=(
        r'^[^"\n]*\boe_create_\w*enclave\w*(?:\(\))?:? (?:failed|returned (?:0x)?[1-9])',
        r"oe_create_\w*enclave\(\): result=[1-9]",
        r"enclave_(?:create with \w+ type|load_data|initialize) failed \(.*err=0x",
        r"\.c:oe_(?:sgx_)?(?:create|build)_enclave:\d+\]",
        r"Cannot create SGX enclaves\. Try simulation",
        r"ERROR: (?:failed to load the binary|Binary could not be loaded|[Ff]ailed to open Intel SGX)",
    ),
    start_remedies=(
        (
            r"Cannot create SGX enclaves",
            "Open Enclave cannot load libsgx_enclave_common. Install the package "
            "libsgx-enclave-common.",
        ),
        (r"signed with(?:out)? debug flag", NOT_SIGNED_FOR_DEBUG),
        (
            r"failed to load the binary|Binary could not be loaded",
            "EGo cannot load the binary. Build it with `ego-go build`, and sign it with `ego sign`.",
        ),
        (r"enclave_initialize failed", BAD_SIGNATURE),
        (
            r"enclave_(?:create with \w+ type|load_data) failed|OE_PLATFORM_ERROR",
            "The platform refused to create the enclave. `sgxprof doctor` says whether SGX works "
            "here.",
        ),
    ),
    shortages={
        # At creation too, this comes from a call into an enclave whose heap is too small.
        "refused_memory": (rf"{REPORTED}OE_OUT_OF_MEMORY\b",),
        # The first is printed on hardware, and the second in simulation.
        "enclave_not_built": (
            r"enclave_(?:load_data|create with \w+ type) failed \(.*err=0x[ab]\)",
            r"mmap failed mmap_size=\d+ mflags=",
        ),
        "refused_thread": (
            rf"{REPORTED}OE_OUT_OF_THREADS\b",
            r"atexit functions failed, please increase the NumTCS",
        ),
    },
)
EGO_MESSAGES = RuntimeMessages(
    name=EGO,
    built_on=OPEN_ENCLAVE_MESSAGES,
    is_framework=True,
    command=r"(?:^|[^\w.-])ego (?:run|marblerun)\b",
    output=r"\[ego\] |\bEGo v\d|\bEGo version=",
    prose=r"\bEGo\b|\bego(?:-go| sign| run)\b|\"heapSize\" *:",
    marks=r"\[ego\] |ego run",
)
