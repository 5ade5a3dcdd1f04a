/* Checks the reads of a stack against this process's own memory, behind a pread that follows the
 * SGX driver's rules. Link with --wrap=pread.
 * usage: reader_parts words | requests */
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "unwind/remote.h"
#include "unwind/requests.h"

#define PAGE 4096

static uint64_t absent_page, bytes_read, reads;

ssize_t __real_pread(int fd, void *buffer, size_t size, off_t address);
ssize_t __wrap_pread(int fd, void *buffer, size_t size, off_t address)
{
    reads++;
    bytes_read += size;
    if ((uint64_t)address < absent_page + PAGE && address + size > absent_page) {
        errno = EIO;
        return -1;
    }
    return __real_pread(fd, buffer, size, address);
}

/* A frame that saved rbx, rbp and its return address right below `cfa`. */
static bool step(struct sgxprof_remote *remote, const uint64_t *cfa, uint64_t *registers)
{
    struct sgxprof_frame *frame = calloc(1, sizeof(*frame) + 3 * sizeof(frame->rules[0]));
    const uint8_t targets[] = {SGXPROF_RBX, SGXPROF_RBP, SGXPROF_RIP};
    for (int i = 0; i < 3; i++)
        frame->rules[frame->rule_count++] =
            (struct sgxprof_rule){SGXPROF_RULE_SAVED, targets[i], 0, 0, 8 * i - 24, NULL};
    frame->cfa = (struct sgxprof_rule){SGXPROF_RULE_REGISTER, 0, SGXPROF_RSP, 0, 0, NULL};
    frame->saved_offset = -24, frame->saved_bytes = 24;
    registers[SGXPROF_RSP] = (uint64_t)cfa;
    sgxprof_remote_forget(remote);
    bytes_read = reads = 0;
    bool stepped = sgxprof_frame_step(frame, registers, &remote->memory);
    free(frame);
    return stepped;
}

static void words(struct sgxprof_remote *remote)
{
    uint64_t *pages = mmap(0, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t registers[SGXPROF_REGISTERS] = {0}, word, copy[600];
    for (int i = 0; i < 1024; i++)
        pages[i] = 1000 + i;
    absent_page = (uint64_t)&pages[1024];

    assert(step(remote, &pages[1024], registers) && registers[SGXPROF_RIP] == 2023);
    assert(reads == 1 && bytes_read == 24);
    assert(step(remote, &pages[513], registers)); /* across two pages */
    assert(registers[SGXPROF_RBX] == 1510 && registers[SGXPROF_RIP] == 1512);
    assert(reads == 2 && bytes_read == 24);
    assert(!step(remote, &pages[1025], registers));
    assert(sgxprof_memory_read(&remote->memory, (uint64_t)&pages[511] + 4, &word));
    assert(word == UINT64_C(1512) << 32);
    assert(sgxprof_remote_read(remote, (uint64_t)&pages[424], sizeof(copy), copy));
    assert(copy[0] == 1424 && copy[599] == 2023);

    remote->reads_ahead = true;
    assert(step(remote, &pages[1024], registers) && registers[SGXPROF_RIP] == 2023);
}

static uint64_t asked(struct sgxprof_remote *remote, int number, const void *list, uint64_t count,
                      bool on_socket)
{
    uint64_t registers[SGXPROF_REGISTERS] = {
        [SGXPROF_RAX] = number, [SGXPROF_RSI] = (uint64_t)list, [SGXPROF_RDX] = count};
    sgxprof_remote_forget(remote);
    return sgxprof_request_bytes(registers, on_socket, &remote->memory);
}

static void requests(struct sgxprof_remote *remote)
{
    static struct iovec longest[1025];
    struct iovec vector[] = {{"", 100}, {NULL, 0}, {"", 500}}, wild = {"", SIZE_MAX};
    struct mmsghdr messages[] = {{{.msg_iov = vector, .msg_iovlen = 3}, 0},
                                 {{.msg_iov = vector, .msg_iovlen = 1}, 0}};
    for (int i = 0; i < 1025; i++)
        longest[i] = (struct iovec){"", 7};

    assert(asked(remote, SYS_write, NULL, 77, false) == 77);
    assert(asked(remote, SYS_writev, vector, 3, true) == 600);
    assert(asked(remote, SYS_writev, vector, 3, false) == 300);
    assert(asked(remote, SYS_readv, vector, 1, false) == 100);
    assert(asked(remote, SYS_pwritev, vector, 3, false) == 300);
    assert(asked(remote, SYS_sendmsg, messages, 0, true) == 600);
    assert(asked(remote, SYS_recvmsg, messages + 1, 0, true) == 100);
    assert(asked(remote, SYS_sendmmsg, messages, 2, true) == 350);
    assert(asked(remote, SYS_writev, longest, 1024, true) == 7 * 1024);

    assert(asked(remote, SYS_writev, longest, 1025, true) == 0);
    assert(asked(remote, SYS_writev, vector, 0, false) == 0);
    assert(asked(remote, SYS_writev, &wild, 1, false) == 0);
    assert(asked(remote, SYS_writev, NULL, 2, false) == 0);
    assert(asked(remote, SYS_recvmmsg, (void *)-8, UINT64_MAX, true) == 0);
}

int main(int argc, char **argv)
{
    struct sgxprof_remote remote;
    assert(argc > 1 && !sgxprof_remote_init(&remote, getpid(), false));
    if (!strcmp(argv[1], "words"))
        words(&remote);
    else
        requests(&remote);
    sgxprof_remote_deinit(&remote);
    return 0;
}
