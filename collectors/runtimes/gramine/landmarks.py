"""Names Gramine's own files, and those of its functions that the C unwinder must treat specially.

Gramine has two layers in an enclave: the LibOS serves the program's system calls, and the PAL below
it enters and leaves the enclave. A "landmark" is a function that unwind information alone does not
lead through, or that says what a sample is. native/unwind/profile.h explains each kind.
"""

from typing import Final

from ...stacks.owners import Modules

# Each row is a layer, a kind of landmark or "file", and a name. The comments say where the functions
# are in the source of Gramine 1.9. The binaries of 1.7 have the same names.
TABLE: Final = (
    ("libos", "file", "libsysdb.so"),
    ("libos", "file", "[vdso_libos]"),
    # libos/src/arch/x86_64/syscallas.S
    ("libos", "syscall_entry", "libos_syscall_entry"),
    ("libos", "false_frame", "__morestack"),
    ("libos", "no_cfi", "_return_from_syscall"),
    # libos/src/sys/libos_socket.c
    ("libos", "socket", "do_sendmsg"),
    ("libos", "socket", "do_recvmsg"),
    # libos/src/libos_async.c
    ("libos", "timer_thread", "libos_async_worker"),
    ("pal", "file", "libpal.so"),
    # pal/src/host/linux-sgx/enclave_entry.S
    ("pal", "false_frame", "__morestack"),
    ("pal", "no_cfi", "_restore_sgx_context"),
    ("pal", "no_cfi", "enclave_entry"),
    # pal/src/host/linux-sgx/pal_exception.c
    ("pal", "handler", "_PalExceptionHandler"),
)

# This says who owns the code in each of Gramine's files. "host" is the part outside the enclave.
MODULES: Modules = {
    "libsysdb.so": "libos",
    "[vdso_libos]": "libos",
    "libpal.so": "pal",
    "loader": "host",
    "pal-sgx": "host",
    "/gramine/runtime/": "library",
}
