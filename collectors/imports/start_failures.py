"""Recognises in a paste that a dynamic loader or a runtime could not start a program, and says why.

The runtimes are Intel's SDK, Open Enclave, EGo and Occlum. Gramine's own failures are in
runtimes/gramine/refusals.py, and a start that failed for lack of memory is in running/shortages.py.
"""

import re

import re2

from ...core.facts import Run

# One of these shows that the program never ran. An error's name alone does not, since a later call
# may return it too. Nor does a missing device, after which a program may go on in simulation.
_RUNTIME_FAILURES = (
    # Intel's SDK prints nothing itself. Most programs have the words of its samples.
    r"Error: (?:Invalid SGX device|Invalid enclave (?:image|signature|metadata)|SGX device was busy"
    r"|Memory map conflicted|Enclave (?:version was invalid|was not authorized)"
    r"|Can't open enclave file|Failed to reserve memory for the enclave)",
    r"(?:Error: (?:Unexpected error occurred|Invalid parameter)|Developer Reference.*)\.\s+"
    r"Enter a character before exit",
    r"Error code is 0x20(?:0[013-9A-F]|1[01])\b",
    r"""(?i:^[^"\n]*(?:failed to|cannot|could not|unable to) (?:create|load|initialize) """
    r"(?:the )?enclave(?:[.,:!]| with | ?\(|$))",
    r'^[^"\n]*\b(?:sgx|oe)_create_\w*enclave\w*(?:\(\))?:? (?:failed|returned [1-9]|returned 0x[1-9])',
    # Open Enclave, and EGo on top of it.
    r"oe_create_\w*enclave\(\): result=[1-9]",
    r"enclave_(?:create with \w+ type|load_data|initialize) failed \(.*err=0x",
    r"\.c:oe_(?:sgx_)?(?:create|build)_enclave:\d+\]",
    r"Cannot create SGX enclaves\. Try simulation",
    r"ERROR: (?:failed to load the binary|Binary could not be loaded|[Ff]ailed to open Intel SGX)",
    # Occlum's host, its library OS and its command.
    r"occlum-pal: (?:occlum_ecall_(?:init|new_process) returns|Failed to run the init process"
    r"|The init process exit with code|FSGSBASE enablement check failed)",
    r"failed to boot up LibOS: |invalid arguments for LibOS: ",
    r"Error: .*(?:not initialized as an Occlum instance|Occlum image and enclave are not built"
    r"|current Occlum instance (?:is running|has not been started)|AESM service is not started)",
)
_RUNTIME_FAILURE = re2.compile(f"(?m){'|'.join(_RUNTIME_FAILURES)}")

# Each entry has a pattern, and the message for the user. The first entry that matches wins.
_CAUSES = (
    (
        r"Invalid SGX device|SGX_ERROR_NO_DEVICE|\b0x2006\b|(?i:failed to open Intel SGX device)",
        "The SGX device is missing, or you may not open it. `sgxprof doctor` says what is missing; "
        "in a container, pass --device /dev/sgx_enclave.",
    ),
    (
        r"Cannot create SGX enclaves",
        "Open Enclave cannot load libsgx_enclave_common. Install the package libsgx-enclave-common.",
    ),
    (
        r"Can't open enclave file|SGX_ERROR_ENCLAVE_FILE_ACCESS|\b0x200[fF]\b",
        "The signed enclave could not be opened. Check its path, and the folder that you run from.",
    ),
    (
        r"SGX_ERROR_MODE_INCOMPATIBLE|\b0x200[eE]\b",
        "The enclave and its host differ in their mode. Build both with the same SGX_MODE.",
    ),
    (
        r"SGX_ERROR_NDEBUG_ENCLAVE|\b0x2004\b|signed with(?:out)? debug flag",
        "The host asks for a debug enclave, but this one was not signed as such. Change either.",
    ),
    (
        r"failed to load the binary|Binary could not be loaded",
        "EGo cannot load the binary. Build it with `ego-go build`, and sign it with `ego sign`.",
    ),
    (
        r"Invalid enclave (?:image|signature|metadata)|Enclave version was invalid|\b0x200[139dD]\b"
        r"|SGX_ERROR_INVALID_(?:ENCLAVE\b|SIGNATURE|METADATA|VERSION)|enclave_initialize failed",
        "The enclave is unsigned, was changed after signing, or is for another version of the "
        "runtime. Build and sign it again.",
    ),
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
    (
        r"enclave_(?:create with \w+ type|load_data) failed|OE_PLATFORM_ERROR",
        "The platform refused to create the enclave. `sgxprof doctor` says whether SGX works here.",
    ),
)
_UNKNOWN_CAUSE = "The runtime could not start it. Make the command work by itself first."

# These are the messages of glibc's and musl's loaders. After dlopen fails, a program that did start
# prints the same words, but behind its own.
_LOADER_FAILURE = re2.compile(
    r"(?m)^[ \t>]*(?:\S+: (?:error while loading shared libraries|symbol lookup error): "
    r"|[./]\S*: \S+: version \S+ not found \(required by "
    r"|Error (?:loading shared library|relocating) \S+: ).*"
)
# The next line is one of these if the program ended there: a timer's, a runtime's or make's.
_END_OF_RUN = re.compile(
    r"\W*(?:$|real\s|Command |Performance counter|Executed in|make\b|P\d+:|ERROR\]|Total SGX stats)"
    r"|.{0,500}(?:\delapsed|% cpu|exited with)"
)
_LIBRARY_OF_SGX = re.compile(r"libraries: libsgx_")
_NO_LIBRARY = "The dynamic loader cannot find a library, or a symbol in one."
_LIBRARY_REMEDY_BY_RUNTIME = {
    "gramine-sgx": "Mount and trust that library, and check loader.env.LD_LIBRARY_PATH.",
    "occlum": "Copy that library into image/, save the instance's files, and run `occlum build`.",
}


def diagnose(text: str, run: Run, *, runtime: str | None) -> str | None:
    """Returns why the program of one command never ran, with the remedy, or None if it did run.

    `run` has the figures in the text. `runtime` is the one that the command starts, if it is known.
    """
    if _RUNTIME_FAILURE.search(text):
        remedies = (remedy for pattern, remedy in _CAUSES if re2.search(pattern, text))
        return next(remedies, _UNKNOWN_CAUSE)

    messages = list(_LOADER_FAILURE.finditer(text))
    if not messages:
        return None
    # If a measured run went on, it was only one of its children that could not be loaded.
    next_line = text[messages[-1].end() :].lstrip().partition("\n")[0]
    if (run.wall_s or run.log.counters) and not _END_OF_RUN.match(next_line):
        return None
    if _LIBRARY_OF_SGX.search(text):
        remedy = (
            "Install Intel's libsgx packages or, for simulation, source the SDK's `environment`."
        )
    else:
        remedy = _LIBRARY_REMEDY_BY_RUNTIME.get(
            runtime or "", "Install that library, or add its folder to LD_LIBRARY_PATH."
        )
    return f"{_NO_LIBRARY} {remedy}"
