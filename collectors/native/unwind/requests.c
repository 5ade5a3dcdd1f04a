/* Works out from a system call's arguments how many bytes it asks for.
 * requests.h has the contracts. */
#include "requests.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "../kernel.h"

/* Linux refuses longer vectors, and stops at so many messages. */
#define MAX_ELEMENTS 1024
/* Linux transfers no more in one call. A larger length is a call that fails. */
#define MAX_ELEMENT_BYTES INT32_MAX

struct sum {
    uint64_t bytes, elements; /* elements without a buffer are skipped, as by the LibOS */
};

static bool add_vector(struct sgxprof_memory *memory, uint64_t address, uint64_t count,
                       struct sum *sum)
{
    if (count > MAX_ELEMENTS)
        return false;
    for (; count; count--, address += sizeof(struct iovec)) {
        uint64_t base, length;
        sgxprof_memory_expect(memory, address, count * sizeof(struct iovec));
        if (!sgxprof_memory_read(memory, address + offsetof(struct iovec, iov_base), &base) ||
            !sgxprof_memory_read(memory, address + offsetof(struct iovec, iov_len), &length) ||
            length > MAX_ELEMENT_BYTES)
            return false;
        sum->bytes += base ? length : 0;
        sum->elements += base != 0;
    }
    return true;
}

static uint64_t mean(uint64_t bytes, uint64_t count)
{
    return count ? (bytes + count / 2) / count : 0;
}

static uint64_t vector_bytes(struct sgxprof_memory *memory, uint64_t address, uint64_t count,
                             bool at_once)
{
    struct sum sum = {0};
    if (!add_vector(memory, address, count, &sum))
        return 0;
    return at_once ? sum.bytes : mean(sum.bytes, sum.elements);
}

static uint64_t message_bytes(struct sgxprof_memory *memory, uint64_t address, uint64_t count)
{
    struct sum sum = {0};
    count = count < MAX_ELEMENTS ? count : MAX_ELEMENTS;
    for (uint64_t i = 0; i < count; i++, address += sizeof(struct mmsghdr)) {
        uint64_t vector, length;
        sgxprof_memory_expect(memory, address + offsetof(struct msghdr, msg_iov),
                              sizeof(vector) + sizeof(length));
        if (!sgxprof_memory_read(memory, address + offsetof(struct msghdr, msg_iov), &vector) ||
            !sgxprof_memory_read(memory, address + offsetof(struct msghdr, msg_iovlen), &length) ||
            !add_vector(memory, vector, length, &sum))
            return 0;
    }
    return mean(sum.bytes, count);
}

uint64_t sgxprof_request_bytes(const uint64_t *registers, bool on_socket,
                               struct sgxprof_memory *memory)
{
    uint64_t second = registers[SGXPROF_RSI], third = registers[SGXPROF_RDX];
    switch (registers[SGXPROF_RAX]) {
    case SYS_read:
    case SYS_write:
    case SYS_pread64:
    case SYS_pwrite64:
    case SYS_sendto:
    case SYS_recvfrom: return third;
    case SYS_readv:
    case SYS_writev:
    case SYS_preadv:
    case SYS_pwritev:
    case SYS_preadv2:
    case SYS_pwritev2: return vector_bytes(memory, second, third, on_socket);
    case SYS_sendmsg:
    case SYS_recvmsg: return message_bytes(memory, second, 1);
    case SYS_sendmmsg:
    case SYS_recvmmsg: return message_bytes(memory, second, (uint32_t)third);
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mprotect:
    case SYS_madvise: return second;
    default: return 0;
    }
}
