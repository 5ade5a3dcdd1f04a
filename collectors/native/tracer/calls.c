/* Decodes the arguments of a traced system call: what it acts on, and how many bytes it moves.
 * calls.h has the contracts. */
#include "calls.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "../unwind/cleanup.h"

#define CHUNK_BYTES (16 << 10)
#define OPEN_FLAGS (O_ACCMODE | O_CREAT | O_EXCL)
#define PERMISSIONS 0777
#define MAP_FLAGS (MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE | MAP_STACK | MAP_SHARED)
/* Newer than some C libraries' headers. */
enum { RENAMEAT2 = 316, STATX = 332, CLONE3 = 435, FACCESSAT2 = 439 };

/* Arguments are numbered from 1, so that 0 is none. */
static const struct shape {
    uint8_t fd, path; /* with both, the descriptor is the path's folder */
    uint8_t detail, length, elements;
    bool returns_size;
    uint32_t mask;
} shapes[] = {
    [SYS_read] = {.fd = 1, .returns_size = true},
    [SYS_write] = {.fd = 1, .returns_size = true},
    [SYS_pread64] = {.fd = 1, .returns_size = true},
    [SYS_pwrite64] = {.fd = 1, .returns_size = true},
    [SYS_readv] = {.fd = 1, .elements = 3, .returns_size = true},
    [SYS_writev] = {.fd = 1, .elements = 3, .returns_size = true},
    [SYS_preadv] = {.fd = 1, .elements = 3, .returns_size = true},
    [SYS_pwritev] = {.fd = 1, .elements = 3, .returns_size = true},
    [SYS_recvfrom] = {.fd = 1, .returns_size = true},
    [SYS_sendto] = {.fd = 1, .returns_size = true},
    [SYS_recvmsg] = {.fd = 1, .returns_size = true},
    [SYS_sendmsg] = {.fd = 1, .returns_size = true},
    [SYS_sendfile] = {.fd = 2, .returns_size = true},
    [SYS_getdents64] = {.fd = 1, .returns_size = true},
    [SYS_close] = {.fd = 1},
    [SYS_fsync] = {.fd = 1},
    [SYS_fdatasync] = {.fd = 1},
    [SYS_ftruncate] = {.fd = 1},
    [SYS_connect] = {.fd = 1},
    [SYS_accept] = {.fd = 1},
    [SYS_accept4] = {.fd = 1},
    [SYS_setsockopt] = {.fd = 1},
    [SYS_open] = {.path = 1, .detail = 2, .mask = OPEN_FLAGS},
    [SYS_openat] = {.fd = 1, .path = 2, .detail = 3, .mask = OPEN_FLAGS},
    [SYS_creat] = {.path = 1},
    [SYS_stat] = {.path = 1},
    [SYS_lstat] = {.path = 1},
    [SYS_access] = {.path = 1},
    [SYS_readlink] = {.path = 1},
    [SYS_chdir] = {.path = 1},
    [SYS_mkdir] = {.path = 1, .detail = 2, .mask = PERMISSIONS},
    [SYS_rmdir] = {.path = 1},
    [SYS_unlink] = {.path = 1},
    [SYS_rename] = {.path = 2},
    [SYS_link] = {.path = 2},
    [SYS_linkat] = {.fd = 3, .path = 4},
    [SYS_execve] = {.path = 1},
    [SYS_newfstatat] = {.fd = 1, .path = 2},
    [SYS_faccessat] = {.fd = 1, .path = 2},
    [FACCESSAT2] = {.fd = 1, .path = 2},
    [STATX] = {.fd = 1, .path = 2},
    [SYS_mkdirat] = {.fd = 1, .path = 2, .detail = 3, .mask = PERMISSIONS},
    [SYS_unlinkat] = {.fd = 1, .path = 2},
    [SYS_renameat] = {.fd = 3, .path = 4},
    [RENAMEAT2] = {.fd = 3, .path = 4},
    [SYS_mmap] = {.fd = 5, .detail = 4, .mask = MAP_FLAGS, .length = 2},
    [SYS_mremap] = {.length = 3},
    [SYS_madvise] = {.detail = 3, .mask = ~0u, .length = 2},
    [SYS_futex] = {.detail = 2, .mask = FUTEX_CMD_MASK, .returns_size = true},
    [SYS_clone] = {.detail = 1, .mask = CLONE_THREAD},
    [CLONE3] = {.mask = CLONE_THREAD},
};

static struct shape shape_of(int number)
{
    return (size_t)number < sizeof(shapes) / sizeof(shapes[0]) ? shapes[number] : (struct shape){0};
}

static void read_link(const char *link, char *text_ret)
{
    ssize_t length = readlink(link, text_ret, PATH_MAX - 1);
    text_ret[length > 0 ? length : 0] = '\0';
}

static void name_descriptor(pid_t thread, int fd, char *name_ret)
{
    char link[64], inherited[PATH_MAX];
    if (fd == AT_FDCWD)
        snprintf(link, sizeof(link), "/proc/%d/cwd", thread);
    else
        snprintf(link, sizeof(link), "/proc/%d/fd/%d", thread, fd);
    read_link(link, name_ret);
    if (fd >= 0 && fd <= STDERR_FILENO) {
        char own[64];
        snprintf(own, sizeof(own), "/proc/self/fd/%d", fd);
        read_link(own, inherited);
        if (*name_ret && !strcmp(name_ret, inherited))
            strcpy(name_ret, "stdio");
    }
    /* Without the inode's number, all pipes and all sockets of a kind are counted together. */
    if (!strncmp(name_ret, "socket:", 7)) {
        ssize_t length = getxattr(link, "system.sockprotoname", name_ret, 32);
        name_ret[length > 0 ? length : 6] = '\0';
    } else if (!strncmp(name_ret, "pipe:", 5)) {
        name_ret[4] = '\0';
    }
}

static void name_path(struct sgxprof_remote *remote, pid_t thread, int folder, uint64_t address,
                      char *name_ret)
{
    char path[PATH_MAX];
    ssize_t length = pread(remote->fd, path, sizeof(path) - 1, address);
    path[length > 0 ? length : 0] = '\0';
    if (!*path) /* as in fstat, which looks nothing up */
        return;
    if (*path != '/')
        name_descriptor(thread, folder, name_ret);
    size_t used = strlen(name_ret);
    if (snprintf(name_ret + used, PATH_MAX - used, used ? "/%s" : "%s", path) >=
        (int)(PATH_MAX - used))
        *name_ret = '\0';
}

void sgxprof_call_begin(struct sgxprof_remote *remote, pid_t thread, int number,
                        const uint64_t *arguments, struct sgxprof_call *call_ret)
{
    struct shape shape = shape_of(number);
    uint64_t detail = shape.detail ? arguments[shape.detail - 1] : 0;
    if (number == CLONE3 && pread(remote->fd, &detail, sizeof(detail), arguments[0]) < 0)
        detail = 0;
    memset(call_ret, 0, offsetof(struct sgxprof_call, target) + 1);
    call_ret->number = number;
    call_ret->detail = detail & shape.mask;

    int fd = shape.fd ? (int)arguments[shape.fd - 1] : AT_FDCWD;
    if (shape.path)
        name_path(remote, thread, fd, arguments[shape.path - 1], call_ret->target);
    else if (shape.fd && !(number == SYS_mmap && detail & MAP_ANONYMOUS))
        name_descriptor(thread, fd, call_ret->target);
}

bool sgxprof_call_forks(const struct sgxprof_call *call)
{
    int number = call->number;
    return number == SYS_fork || number == SYS_vfork ||
           ((number == SYS_clone || number == CLONE3) && !(call->detail & CLONE_THREAD));
}

static uint64_t position_of(pid_t thread, int fd)
{
    char path[64];
    uint64_t position;
    snprintf(path, sizeof(path), "/proc/%d/fdinfo/%d", thread, fd);
    CLEANUP_FCLOSE FILE *info = fopen(path, "re");
    return info && fscanf(info, "pos: %" SCNu64, &position) == 1 ? position : 0;
}

void sgxprof_call_add(const struct sgxprof_call *call, pid_t thread, const uint64_t *arguments,
                      int64_t result, struct sgxprof_call_totals *totals)
{
    struct shape shape = shape_of(call->number);
    totals->calls++;
    if (call->failed)
        return;
    uint64_t size = shape.returns_size ? (uint64_t)result : 0, offset = 0;
    if (shape.length)
        size = arguments[shape.length - 1];
    totals->bytes += size;
    if (shape.elements) {
        totals->pieces += arguments[shape.elements - 1];
    } else if (size && *call->target == '/') {
        if (call->number == SYS_read)
            offset = position_of(thread, arguments[0]) - size;
        else if (call->number == SYS_pread64)
            offset = arguments[3];
        else if (call->number == SYS_mmap)
            offset = arguments[5];
        totals->pieces += (offset % CHUNK_BYTES + size + CHUNK_BYTES - 1) / CHUNK_BYTES;
    }
}
