"""Stacks from a running enclave, whose every word is expensive and whose pages may be absent."""

import os
import re

import pytest

from .. import rig
from ..enclaves import folded, newest, under

STACKS = ("--passes", "stacks", "--repeat=1", "--", "gramine-sgx")
DEAR_READS = pytest.mark.own_emulator("it sets WORD_READ_NS")


@pytest.mark.parametrize(
    "word_ns", [0, pytest.param(100, marks=DEAR_READS)], ids=["by pages", "by words"]
)
def test_stacks_are_whole_with_edmm(debug, word_ns):
    folder = debug.example("small_writes", changes={"sgx.edmm_enable": True})
    debug.record(folder, *STACKS, "small_writes", "2000", knobs={"WORD_READ_NS": word_ns})
    whole = "_start;__libc_start_main;__libc_start_call_main;main;append_log;write;"
    assert under(folded(debug, folder, "--view", "ocalls"), whole) == pytest.approx(2000, abs=2)


VECTORS = """#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/uio.h>
static char data[3000];
static struct iovec parts[] = {{data, 1000}, {data, 3000}};
static struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
int main(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t size = sizeof(address);
    int failed = 0, self = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(self, (void *)&address, size) || getsockname(self, (void *)&address, &size) ||
        connect(self, (void *)&address, size)) return 1;
    for (int i = 0; i < 100; i++)
        failed |= writev(1, parts, 2) < 0 || writev(self, parts, 2) < 0 || readv(self, parts, 2) < 0 ||
                  sendmsg(self, &message, 0) < 0 || recvmsg(self, &message, 0) < 0;
    return failed;
}
"""
SYSCALLS = {"readv": 19, "writev": 20, "sendmsg": 46, "recvmsg": 47}


def test_vectors_and_messages_have_their_sizes(debug):
    """Gramine writes a vector to a file in one OCALL for each element, and to a socket in one."""
    folder = debug.example("vectors", source=VECTORS)
    debug.record(folder, *STACKS, "vectors")
    stacks = newest(folder).profile("stacks-calls").stacks
    sizes = {
        name: {stack.request_bytes / stack.samples for stack in stacks if stack.syscall == number}
        for name, number in SYSCALLS.items()
    }
    assert sizes == {"readv": {4000}, "writev": {2000, 4000}, "sendmsg": {4000}, "recvmsg": {4000}}
    # Stacks are sampled, so only the total of all calls that share a kind of OCALL is close.
    ocalls = sum(stack.samples for stack in stacks if stack.syscall in SYSCALLS.values())
    assert ocalls == pytest.approx(600, rel=0.1)


DEEP = """#include <sched.h>
__attribute__((noinline)) void down(int depth) { if (depth) down(depth - 1); else for (int i = 0; i < 50; i++) sched_yield(); __asm__(""); }
int main(void) { down(1000); return 0; }
"""


def test_a_stack_that_is_too_deep_is_said_to_be(debug):
    folder = debug.example("deep", source=DEEP)
    debug.record(folder, *STACKS, "deep")
    argv = [rig.SGXPROF, "flame", "--view", "ocalls", "-o", os.devnull, "--format", "svg"]
    said = debug.run(argv, folder).stderr
    note = re.search(r"(\d+) samples of \S+ under .*: only the innermost 512 frames", said)
    # The note counts up to the last stack, and a gap is at most a quarter of the calls before it.
    assert 0.8 * 50 - 1 <= int(note[1]) <= 50 + 2
