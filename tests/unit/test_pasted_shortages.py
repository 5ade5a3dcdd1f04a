"""What a pasted run ran out of, and the remedy of its own runtime."""

from pathlib import Path

import pytest

from sgxprof.collectors.imports.trace_end import TraceEnd
from sgxprof.collectors.runtimes.launchers import SHORTAGES

from .test_pastes import pasted, times  # noqa: F401

# ruff: noqa: F811

NO_MEMORY = """\
app: error while loading shared libraries: libblas.so.3: failed to map segment from shared object
ImportError: /lib/_core.so: failed to map segment from shared object: Cannot allocate memory
fatal error: failed to reserve page summary memory
fatal error: runtime: cannot allocate memory
Failed to create CoreCLR, HRESULT: 0x8007000E
GC heap initialization failed with error 0x8007000E
Unhandled exception. System.OutOfMemoryException: Insufficient memory to continue.
ResourceExhaustedError: OOM when allocating tensor with shape[64,512] and type float
Error: Insufficient resources: mmap failed to allocate 0x180000000 bytes
RangeError: WebAssembly.Instance(): Out of memory: wasm memory
# Fatal process OOM in Failed to reserve virtual memory for CodeRange
RuntimeError: DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.
OpenBLAS error: Memory allocation still failed after 10 retries, giving up.
Error: cannot allocate vector of size 1.2 Gb
nginx: [emerg] mmap(MAP_ANON|MAP_SHARED, 4096) failed (12: Cannot allocate memory)
fork/exec /bin/sh: cannot allocate memory
called `unwrap()` on an `Err` value: Os { code: 12, kind: OutOfMemory }
eheap_alloc: Cannot allocate 4096 bytes of memory (of type "heap").
sort: memory exhausted
malloc: Out of memory
bash: xmalloc: cannot allocate 4096 bytes
tally.rb:3:in `*': failed to allocate memory (NoMemoryError)"""
NO_THREAD = """\
  what():  Resource temporarily unavailable
thread 'main' panicked at 'failed to spawn thread: Os { code: 11 }'
OMP: Error #34: System unable to allocate necessary resources for OMP thread:
Error code is 0x1003. Please refer to the reference.
ecall_add failed: SGX_ERROR_OUT_OF_TCS
calling into the enclave failed: result=22 (OE_OUT_OF_THREADS)"""
NO_SHORTAGE = """\
Title: Out of memory
Out of memory: Killed process 812 (loader) total-vm:9000kB
app: libx.so: failed to map segment from shared object: Operation not permitted
    if (status == SGX_ERROR_OUT_OF_TCS) return OE_OUT_OF_MEMORY;
        SGX_ERROR_OUT_OF_MEMORY,
    case OE_OUT_OF_THREADS:
} catch (System.OutOfMemoryException e) {
[ERROR][T1][#4][Mprotect] Error = ENOMEM (#12, Out of memory): invalid range
Allocator (cpu) ran out of memory trying to allocate 2GiB with freed_by_count=0. This is not a failure"""


@pytest.mark.parametrize(
    ("line", "kinds"),
    [
        *((line, ["refused_memory"]) for line in NO_MEMORY.splitlines()),
        *((line, ["refused_thread"]) for line in NO_THREAD.splitlines()),
        *((line, []) for line in NO_SHORTAGE.splitlines()),
    ],
)
def test_messages(line, kinds):
    assert SHORTAGES.kinds_in(f"starting\n{line}\ndone\n") == kinds


GO = "fatal error: failed to reserve page summary memory"
THREAD = "RuntimeError: can't start new thread"
BOOT = "failed to boot up LibOS: ENOMEM (#12, Out of memory): failed to create process VM"
SETTINGS = (
    "sgx.enclave_size",
    "sgx.max_threads",
    "HeapMaxSize",
    "TCSNum",
    "user_space_size",
    "kernel_space_heap_size",
    "max_num_of_threads",
    "NumHeapPages",
    "NumTCS",
    "heapSize",
)


@pytest.mark.parametrize(
    ("text", "state", "setting"),
    [
        (f"$ gramine-sgx app\n{GO}", "memory", "sgx.enclave_size"),
        (GO, "memory", "sgx.enclave_size"),
        (f"$ occlum exec /bin/app\n{GO}", "memory", "user_space_size"),
        (f"Under Occlum, with the SGX SDK 2.20, I get\n{GO}", "memory", "user_space_size"),
        (f'"user_space_size": "300MB",\n{GO}', "memory", "user_space_size"),
        (f"$ ./run.sh\n{BOOT}", "memory", "user_space_size"),
        ("$ occlum run /bin/java\nOutOfMemoryError: Java heap space", "memory", "user_space_size"),
        (
            "$ occlum run /bin/a\nthread '<unnamed>' panicked at 'memory allocation of 9 bytes failed",
            "memory",
            "kernel_space_heap_size",
        ),
        (f"$ occlum run /bin/python3\n{THREAD}", "threads", "max_num_of_threads"),
        (f"$ cd app && OE_SIMULATION=0 ego run app\n{GO}", "memory", "heapSize"),
        (f"[erthost] entering enclave ...\n[ego] starting application ...\n{GO}", "memory", "heapSize"),
        (f"My EGo program says\n{GO}", "memory", "heapSize"),
        (f'I set\n  "heapSize": 512,\n\n$ ./start.sh\n{GO}', "memory", "heapSize"),
        ("$ ./host enc.signed\nfailed: result=4 (OE_OUT_OF_MEMORY)", "memory", "NumHeapPages"),
        ("$ erthost enc.signed\n(oe_result_t=OE_OUT_OF_THREADS)", "threads", "NumTCS"),
        ("$ ./app\nseal returned SGX_ERROR_OUT_OF_MEMORY", "memory", "HeapMaxSize"),
        ("$ ./app\nadd failed: SGX_ERROR_OUT_OF_TCS", "threads", "TCSNum"),
        (f"[ INFO][T1][#0] starting\n{GO}", "memory", "user_space_size"),
        (f"$ ./start.sh\n{GO}", "memory", None),
        (f"Under SCONE:\n{GO}", "memory", None),
        (f"It works with Gramine, but not with SCONE.\n$ ./start.sh\n{GO}", "memory", None),
    ],
)  # fmt: skip
def test_the_remedy_is_that_of_the_runtime(pasted, text, state, setting):
    result = pasted(f"{text}\n")
    said = " ".join([result["verdict"]["text"], *(piece["text"] for piece in result["advice"])])
    assert result["verdict"]["state"] == f"out_of_{state}"
    assert [name for name in SETTINGS if name in said] == ([setting] if setting else [])


@pytest.mark.parametrize(
    "line",
    [
        "[ERROR] occlum-pal: Failed to create enclave with error code 0x3: Out of memory.",
        "Error: Out of EPC memory.",
        "Error: Out of memory.\nEnter a character before exit ...",
        "enclave_load_data failed (addr=0x1000, prot=0x3, err=0xa) (oe_result_t=OE_PLATFORM_ERROR)",
    ],
)
def test_an_enclave_that_the_host_cannot_build_must_shrink(pasted, line):
    text = pasted(f"$ ./app\n{line}\n")["verdict"]["text"]
    assert "Lower" in text and "Raise" not in text and "runtime's settings" not in text


def test_ego_is_compared_with_its_native_run(pasted):
    result = pasted(f"$ time ./a 5{times(2)}$ ego sign a\n$ time ego run a 5 hunter2{times(7)}")
    assert (result["runtime"], result["wall_s"]["sgx"]) == ("open-enclave", 7)
    assert result["command"] == ["ego", "run", "a", "(redacted)"]
    assert pasted(f"$ time ./a 5{times(2)}$ time ego run a 5{times(7)}")["wall_s"]["native"] == 2
    assert "hunter2" not in Path("out/recording.json").read_text()


def test_a_command_that_shows_the_sdk_once_is_never_the_native_run(pasted):
    result = pasted(f"$ ./app\nError: SGX_ERROR_OUT_OF_TCS\n$ time ./app{times(7)}")
    assert result["wall_s"] == {"native": None, "direct": None, "sgx": 7}


def mmap(size, result, protection="PROT_READ|PROT_WRITE"):
    return [f"mmap(0, {size:#x}, {protection}, MAP_PRIVATE, -1, 0x0) ...", f"return from mmap(...) = {result}"]  # fmt: skip


REFUSED = mmap(1 << 30, -12)
FAILS = ["exit_group (returning 1)"]


@pytest.mark.parametrize(
    ("calls", "is_out_of_memory"),
    [
        (REFUSED + FAILS, True),
        (REFUSED, True),
        ([*REFUSED, "brk(0x7000) = 0x3000", *mmap(4096, "0x5000"), *FAILS], True),
        (["shim_mmap(0x0,1073741824,PROT_READ,MAP_ANON,-1,0) = -12", *FAILS], True),
        ([*REFUSED, "exit_group (returning 0)"], False),
        ([*REFUSED, "brk(0x7000) = 0x7000", *FAILS], False),
        (REFUSED + mmap(1 << 29, "0x5000") + FAILS, False),
        (mmap(128 << 20, -12, "PROT_NONE") + mmap(64 << 20, -12, "PROT_NONE") + FAILS, False),
        (REFUSED + ["getpid() = 0x1"] * 2000 + FAILS, False),
        (["mincore(0x5000, 0x1000, 0x9) = -12", *FAILS], False),
    ],
)
def test_the_end_of_a_trace(calls, is_out_of_memory):
    end = TraceEnd()
    for call in calls:
        end.add(f"[P1:T1:app] trace: ---- {call}\n")
    assert end.is_out_of_memory == is_out_of_memory
