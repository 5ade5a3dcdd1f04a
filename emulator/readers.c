/*
 * Holds other processes that have the emulator preloaded to the rules of debug_access.c, by
 * standing in for the C library's functions. Until a process opens a /proc/PID/mem they add no
 * system call. open() and close() also serve device.c.
 */
#include "interpose.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* By descriptor. All zeros unless it is the memory of a process with the emulator at work. */
static struct description targets[MAX_FD];

static void forget(int fd)
{
    if (fd >= 0 && fd < MAX_FD && targets[fd].magic)
        targets[fd].magic = 0;
}

static bool read_description(int fd, size_t index, struct description *found_ret)
{
    uint64_t address = DESCRIPTION_ADDRESS + index * sizeof *found_ret;
    return sys(pread64, fd, found_ret, sizeof *found_ret, address) == sizeof *found_ret &&
           debug_access_is_description(found_ret);
}

static void describe(int fd)
{
    struct description found;
    if (read_description(fd, 0, &found))
        targets[fd] = found;
    else
        forget(fd);
}

/* The description that rules a read. A host program's enclaves come and go, so none is kept. */
static struct description description_for(int fd, uint64_t address, size_t size)
{
    if (targets[fd].is_only) {
        if (!targets[fd].end) /* its enclave was not yet built */
            describe(fd);
        return targets[fd];
    }
    struct description found;
    for (size_t index = 0; read_description(fd, index, &found); index++)
        if (debug_access_overlaps(&found, address, size))
            return found;
    return (struct description){0};
}

EXPORT int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);

    int fd = device_is_named(path) ? device_open(flags) : NEXT(open)(path, flags, mode);
    if (fd >= 0 && fd < MAX_FD && !strncmp(path, "/proc/", 6) &&
        !strcmp(strrchr(path, '/'), "/mem"))
        describe(fd);
    else
        forget(fd);
    return fd;
}

EXPORT int close(int fd)
{
    forget(fd);
    device_forget(fd);
    return NEXT(close)(fd);
}

EXPORT ssize_t pread(int fd, void *buffer, size_t size, off_t offset)
{
    bool has_enclaves = fd >= 0 && fd < MAX_FD && targets[fd].magic;
    if (!has_enclaves)
        return NEXT(pread)(fd, buffer, size, offset);
    struct description target = description_for(fd, offset, size);
    return with_errno(debug_access_read(&target, fd, buffer, size, offset));
}

/* What _FORTIFY_SOURCE makes of pread. */
EXPORT ssize_t __pread_chk(int fd, void *buffer, size_t size, off_t offset, size_t room)
{
    return size > room ? NEXT(__pread_chk)(fd, buffer, size, offset, room)
                       : pread(fd, buffer, size, offset);
}

EXPORT int open64(const char *, int, ...) ALIAS("open");
EXPORT ssize_t pread64(int, void *, size_t, off64_t) ALIAS("pread");
EXPORT ssize_t __pread64_chk(int, void *, size_t, off64_t, size_t) ALIAS("__pread_chk");

bool readers_copy_description(pid_t pid, size_t index, struct description *found_ret)
{
    struct iovec here = {found_ret, sizeof *found_ret};
    struct iovec there = {(struct description *)DESCRIPTION_ADDRESS + index, sizeof *found_ret};
    return sys(process_vm_readv, pid, &here, 1, &there, 1, 0) == sizeof *found_ret &&
           debug_access_is_description(found_ret);
}

/* The driver's mappings have no pages that the kernel could pin, even in a debug enclave. */
EXPORT ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                                const struct iovec *remote, unsigned long remote_count,
                                unsigned long flags)
{
    struct description target = {0};
    unsigned long allowed = remote_count;
    for (size_t index = 0; !target.is_only && readers_copy_description(pid, index, &target);
         index++)
        for (unsigned long i = allowed; i--;)
            if (debug_access_overlaps(&target, (uint64_t)remote[i].iov_base, remote[i].iov_len))
                allowed = i;
    if (remote_count && !allowed)
        return with_errno(-EFAULT);
    return NEXT(process_vm_readv)(pid, local, local_count, remote, allowed, flags);
}
