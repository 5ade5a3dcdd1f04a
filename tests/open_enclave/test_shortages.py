"""`import` of what Open Enclave and EGo print when they run out of memory or threads."""

from pathlib import Path

import pytest

from .settings_files import conf, ego

LOG = "2027-01-02T08:10:00+0000.929377Z [(H)ERROR] tid(0x7f429114fb80) | "
ERTHOST = "[erthost] loading enclave ...\n"
NO_THREAD = f"{LOG}:OE_OUT_OF_THREADS [host/sgx/calls.c:oe_ecall:611]\n"
GO = "runtime: out of memory: cannot allocate 4194304-byte block (0 in use)\n"
NOT_LOADED = (
    "ERROR: enclave_load_data failed (addr=0x10000, prot=0x3, err=0xa) "
    "(oe_result_t=OE_PLATFORM_ERROR) [host/sgx/sgxload.c:oe_sgx_load_enclave_data:700]\n"
)
NOT_MAPPED = f"{LOG}mmap failed mmap_size=1073741824 mflags=0x4021 [host/sgx/sgxload.c:190]\n"
NO_HEAP = "oe_create_app_enclave(): result=5 (OE_OUT_OF_MEMORY)\n"
AT_EXIT = f"{LOG}invoking enclave atexit functions failed, please increase the NumTCS value\n"

CASES = {
    "too small a heap to start": (NO_HEAP, "out_of_memory", "Raise NumHeapPages"),
    "too large for the host": (NOT_LOADED, "out_of_memory", "Lower NumHeapPages"),
    "too large to simulate": (NOT_MAPPED, "out_of_memory", "Lower NumHeapPages"),
    "no TCS": (NO_THREAD, "out_of_threads", "Raise NumTCS"),
    "no TCS at the end": (AT_EXIT, "out_of_threads", "Raise NumTCS"),
    "Go under Edgeless RT": (ERTHOST + conf() + GO, "out_of_memory", "Raise NumHeapPages"),
    "Go, and EGo's file": (ego() + GO, "out_of_memory", "Raise heapSize"),
    "EGo too large": (f"$ ego run app\n{ERTHOST}{NOT_LOADED}", "out_of_memory", "Lower heapSize"),
    "no TCS, and EGo's file": (ego() + NO_THREAD, "out_of_threads", "EGOMAXTHREADS"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_shortage_gets_the_remedy_of_its_runtime(cli, case):
    paste, state, remedy = CASES[case]
    Path("paste.txt").write_text(paste)
    assert cli("import", "-o", "out", "paste.txt").status == 0
    result = cli("explain", "out", "--format", "json").json
    assert (result["runtime"], result["verdict"]["state"]) == ("open-enclave", state)
    assert remedy in result["verdict"]["text"]
