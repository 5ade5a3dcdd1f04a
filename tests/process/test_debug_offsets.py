"""Offsets are read from debug info, and a build that differs from what the C code expects is refused."""

import subprocess

import pytest

from sgxprof.collectors.runtimes.gramine.debug_offsets import Member, find_members, read_offsets
from sgxprof.collectors.runtimes.gramine.layout import Layout
from sgxprof.collectors.runtimes.gramine.probing.running_loader import are_plausible
from sgxprof.manifests.install import Install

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
        ("aex_cnt,", "extra, aex_cnt,", "pal_host_tcb.aex_cnt has moved"),
        ("rax, rcx", "rcx, rax", "sgx_cpu_context_t.rax has moved"),
        ("thread_tids[4096]", "thread_tids[1024]", "enclave_dbginfo.tcs_addrs has moved"),
    ],
)
def test_a_build_that_differs_is_refused_with_the_member(tmp_path, old, new, reason):
    assert reason in offsets_in(compiled(tmp_path, STRUCTURES.replace(old, new)))


def test_a_member_that_the_debug_info_lacks_is_named(tmp_path):
    missing = offsets_in(compiled(tmp_path, STRUCTURES.replace("avl_tree {", "tree {")))
    assert missing == (Member("avl_tree", "root"), {"counters": 16})


def layout_of(folder, *, version, structures, debug_flag):
    """The layout of a library that has the loader's symbols, and these structures."""
    names = "ocall_table, do_syscall, handle_sync_signal, rpc_thread_loop, async_exit_pointer"
    library = compiled(folder, f"{structures} long {names}, async_exit_pointer_end;", debug_flag)
    return Layout.of(Install(folder / "gramine-sgx", library, version, "release"))


@pytest.mark.parametrize("version", ["1.4", "1.9", "1.9post~UNRELEASED", "1.10", None])
def test_the_name_of_a_version_does_not_choose_the_offsets(tmp_path, version):
    layout = layout_of(tmp_path, version=version, structures=STRUCTURES, debug_flag="-g0")
    assert layout.offsets["tcb_counters"] == 40
    assert "handle_uri" not in layout.offsets


@pytest.mark.parametrize(
    ("structures", "reason"),
    [
        (STRUCTURES.replace("rax, rcx", "rcx, rax"), "sgx_cpu_context_t.rax has moved"),
        (STRUCTURES, "unusual structures, and its debug info has no pal_host_tcb.tcs"),
    ],
    ids=["moved", "incomplete"],
)
def test_debug_info_overrules_the_name_of_a_known_version(tmp_path, structures, reason):
    assert reason in layout_of(tmp_path, version="1.9", structures=structures, debug_flag="-g")


@pytest.mark.parametrize(
    ("shift", "is_plausible"), [(0, True), (-1, False), (1, False), (5, False)]
)
def test_counters_are_told_from_their_neighbours(shift, is_plausible):
    words = [0x7F00_0000_0000, 0, 5031, 5000, 812, 30, 0, 0, 0, 0, 0, 0]
    assert are_plausible(tuple(words[2 + shift : 7 + shift])) is is_plausible
