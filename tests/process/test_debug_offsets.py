"""Offsets are read from debug info, and a build that differs from what the C code expects is refused."""

import subprocess

import pytest

from sgxprof.collectors.runtimes.gramine.debug_offsets import Member, find_members, read_offsets

STRUCTURES = """
struct pal_host_tcb {
    void *self; long added, eenter_cnt, eexit_cnt, aex_cnt, sync_signal_cnt, async_signal_cnt;
} host_block;
struct pal_tcb { long first[2], libos_tcb; } block;
struct avl_tree_node { void *left, *right; };
struct avl_tree { void *root; } tree;
struct libos_vma {
    long begin, end, offset; union { struct avl_tree_node tree_node; void *other; }; int flag : 1;
} mapping;
struct enclave_dbginfo { int thread_tids[4096]; void *tcs_addrs[4096]; } info;
typedef struct {
    long rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, rflags, rip;
} sgx_cpu_context_t;
sgx_cpu_context_t context;
"""


def compiled(folder, source, debug_flag="-g"):
    library = folder / "structures.so"
    argv = ["cc", "-shared", debug_flag, "-o", library, "-xc", "-"]
    subprocess.run(argv, input=source, text=True, check=True)
    return library


def offsets_in(library):
    return read_offsets(
        [library.with_name("absent.so"), library],
        required={"counters": Member("pal_host_tcb", "eenter_cnt")},
        optional={"absent": Member("no_structure", "member")},
    )


def test_a_member_is_found_wherever_the_build_has_it(tmp_path):
    assert offsets_in(compiled(tmp_path, STRUCTURES)) == {"counters": 16}


def test_a_member_of_an_anonymous_union_has_an_offset_and_a_bit_field_has_none(tmp_path):
    members = [Member("libos_vma", "other"), Member("libos_vma", "flag")]
    assert find_members([compiled(tmp_path, STRUCTURES)], members) == {members[0]: 24}


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("eenter_cnt", "entries", "its debug info has no pal_host_tcb.eenter_cnt"),
        ("aex_cnt,", "extra, aex_cnt,", "pal_host_tcb.aex_cnt has moved"),
        ("rax, rcx", "rcx, rax", "sgx_cpu_context_t.rax has moved"),
        ("thread_tids[4096]", "thread_tids[1024]", "enclave_dbginfo.tcs_addrs has moved"),
    ],
)
def test_a_build_that_differs_is_refused_with_the_member(tmp_path, old, new, reason):
    assert reason in offsets_in(compiled(tmp_path, STRUCTURES.replace(old, new)))


def test_a_build_without_debug_info_is_refused(tmp_path):
    assert offsets_in(compiled(tmp_path, STRUCTURES, "-g0")) == "it has no debug info"
