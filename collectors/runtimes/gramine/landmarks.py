"""Gramine's files, and those of its functions that the unwinder must know.

The paths are in the source of Gramine 1.9. The binaries of 1.7 have the same names.
"""

from typing import Final

from ...stacks.owners import Modules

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

MODULES: Modules = {
    **{name: "pal" if role == "pal" else "libos" for role, what, name in TABLE if what == "file"},
    "loader": "host",
    "pal-sgx": "host",
    "/gramine/runtime/": "library",
}
