/*
 * /dev/sgx_enclave, as a host program reaches it through the C library. Each open of the device
 * can build one enclave, which lasts until its range is unmapped.
 */
#include "interpose.h"

#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <x86intrin.h>

#include "ioctls.h"

/* By descriptor. */
static struct device {
    bool is_open;
    struct enclave *enclave;
} devices[MAX_FD];

static bool is_device(int fd) { return fd >= 0 && fd < MAX_FD && devices[fd].is_open; }

bool device_is_named(const char *path)
{
    return in_host_program && path &&
           (!strcmp(path, "/dev/sgx_enclave") || !strcmp(path, "/dev/sgx/enclave"));
}

int device_open(int flags)
{
    long fd = sys(open, "/dev/null", flags);
    if (fd >= MAX_FD)
        fatal("too many open files");
    if (fd >= 0)
        devices[fd] = (struct device){.is_open = true};
    return with_errno(fd);
}

void device_forget(int fd)
{
    if (is_device(fd))
        devices[fd] = (struct device){0};
}

/* The runtime has reserved the range with a mapping of its own, which the emulator's replaces. */
static long create(struct device *device, struct sgx_enclave_create *request)
{
    const struct secs *secs = (const struct secs *)request->src;
    if (sys(msync, secs->base, secs->size, MS_ASYNC) < 0)
        fatal("an enclave whose range is not all mapped is not emulated");
    struct enclave *enclave = enclave_create();
    long result = driver_reserve(enclave, secs->base, secs->size, MAP_FIXED);
    if (result >= 0)
        result = driver_ioctl(enclave, SGX_IOC_ENCLAVE_CREATE, request);
    if (result < 0)
        enclave_destroy(enclave);
    else
        device->enclave = enclave;
    return result;
}

static void prepare_code(const struct enclave *enclave)
{
    uint64_t start = __rdtsc();
    struct dl_phdr_info image;
    if (!image_of_enclave(enclave, &image))
        return;
    illegal_mark_image(&image);
    exits_redirect_image(&image);
    ledger_charge(OVERHEAD, 1, start);
}

static long device_ioctl(struct device *device, unsigned request, void *argument)
{
    if (!device->enclave)
        return request == SGX_IOC_ENCLAVE_CREATE ? create(device, argument) : -EINVAL;
    long result = driver_ioctl(device->enclave, request, argument);
    if (request == SGX_IOC_ENCLAVE_INIT && result == 0)
        prepare_code(device->enclave);
    return result;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (!is_device(fd))
        return NEXT(ioctl)(fd, request, argument);
    return with_errno(device_ioctl(&devices[fd], request, argument));
}

/* A page's protection follows its state in memory.c alone, so the runtime's wishes are dropped. */
EXPORT void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (flags & MAP_ANONYMOUS || !is_device(fd))
        return NEXT(mmap)(address, size, protection, flags, fd, offset);
    bool is_in_its_enclave =
        devices[fd].enclave && enclave_at((uint64_t)address) == devices[fd].enclave;
    return (void *)with_errno(is_in_its_enclave ? (long)address : -EINVAL);
}

EXPORT void *mmap64(void *, size_t, int, int, int, off64_t) ALIAS("mmap");

EXPORT int mprotect(void *address, size_t size, int protection)
{
    if (in_host_program && enclave_at((uint64_t)address))
        return 0;
    return NEXT(mprotect)(address, size, protection);
}

EXPORT int munmap(void *address, size_t size)
{
    struct enclave *enclave = in_host_program ? enclave_at((uint64_t)address) : NULL;
    if (enclave && size >= enclave->secs.size)
        enclave_destroy(enclave);
    return NEXT(munmap)(address, size);
}
