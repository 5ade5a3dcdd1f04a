/* What the driver behind /dev/sgx_enclave does for one enclave. */
#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <x86intrin.h>

#include "ioctls.h"
#include "softsgx.h"

#define EEXTEND_CHUNK 256

long driver_reserve(struct enclave *enclave, uint64_t address, size_t size, int placement)
{
    long result = sys(mmap, address, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | placement, -1, 0);
    if (result < 0)
        return result;
    /* Parts of a mapping can merge again after a split only if it was written before the split. */
    *(volatile char *)address = 0;
    sys(mprotect, address, size, PROT_NONE);
    enclave->lowest_mapped = address;
    return result;
}

static long create(struct enclave *enclave, const struct secs *secs)
{
    if (enclave->secs.size || !enclave->lowest_mapped)
        return -EINVAL;
    uint64_t xcr0 = _xgetbv(0);
    if (secs->attributes.xfrm & ~xcr0)
        return -EIO;

    memory_init(enclave, secs);
    /* User code cannot narrow XCR0, so the enclave must size its XSAVE areas for all of it. */
    enclave->secs.attributes.xfrm = xcr0;
    if (!in_host_program)
        exits_prepare_gramine(enclave);

    uint8_t record[64] = "ECREATE";
    memcpy(record + 8, &secs->ssa_frame_pages, 4);
    memcpy(record + 12, &secs->size, 8);
    sha256_init(&enclave->measurement);
    sha256_blocks(&enclave->measurement, record, sizeof record);
    return 0;
}

static void measure(struct enclave *enclave, const char tag[8], uint64_t offset, uint64_t flags)
{
    uint64_t record[8] = {0, offset, flags};
    memcpy(record, tag, 8);
    sha256_blocks(&enclave->measurement, record, sizeof record);
}

static void copy_measured_page(struct enclave *enclave, uint64_t offset, const uint8_t *source)
{
    static const uint8_t zeros[PAGE];
    for (size_t i = 0; i < PAGE; i += EEXTEND_CHUNK) {
        measure(enclave, "EEXTEND", offset + i, 0);
        sha256_blocks(&enclave->measurement, source + i, EEXTEND_CHUNK);
    }
    if (memcmp(source, zeros, PAGE))
        memcpy((void *)(enclave->secs.base + offset), source, PAGE);
}

static bool valid_range(struct enclave *enclave, uint64_t offset, uint64_t length)
{
    return length && (offset | length) % PAGE == 0 && offset < enclave->secs.size &&
           length <= enclave->secs.size - offset;
}

static void make_tcs(struct enclave *enclave, uint64_t address, size_t size)
{
    memory_add_tcs(address, size);
    for (size_t i = 0; i < size; i += PAGE)
        cpu_init_tcs(enclave, (struct tcs *)(address + i));
    enclave->entry = ((const struct tcs *)address)->entry;
}

/*
 * The driver pins each source page, and so faults it in. Faults that the kernel takes on a
 * process's behalf count in its rusage and in /proc/PID/stat, but not in perf's events.
 */
static void fault_in(uint64_t source, size_t size)
{
    if (sys(madvise, source, size, MADV_POPULATE_READ) != -EINVAL)
        return;
    /* Before Linux 5.14, reading our own memory as a debugger would has the same effect. */
    long pid = sys(getpid);
    for (size_t at = 0; at < size; at += PAGE) {
        char byte;
        struct iovec here = {&byte, 1}, there = {(void *)(source + at), 1};
        sys(process_vm_readv, pid, &here, 1, &there, 1, 0);
    }
}

/* Unmeasured pages are a runtime's heap. Their source is all zeros and need not be copied. */
static long add_pages(struct enclave *enclave, struct sgx_enclave_add_pages *request)
{
    if (!valid_range(enclave, request->offset, request->length) ||
        enclave->secs.attributes.flags & ATTR_INIT)
        return -EINVAL;
    uint64_t address = enclave->secs.base + request->offset;
    uint64_t flags = *(const uint64_t *)request->secinfo;
    bool measured = request->flags & SGX_PAGE_MEASURE;

    fault_in(request->src, request->length);
    if (measured)
        sys(mprotect, address, request->length, PROT_READ | PROT_WRITE);
    for (size_t i = 0; i < request->length; i += PAGE) {
        measure(enclave, "EADD\0\0\0", request->offset + i, flags);
        if (measured)
            copy_measured_page(enclave, request->offset + i, (const uint8_t *)request->src + i);
    }
    if (measured && flags & PROT_EXEC && !in_host_program)
        exits_redirect_gramine((uint8_t *)address, request->length);

    if (SECINFO_TYPE(flags) == PT_TCS)
        make_tcs(enclave, address, request->length);
    else
        memory_add(address, request->length, flags & SECINFO_PERMS, measured);
    request->count = request->length;
    return 0;
}

static long init(struct enclave *enclave, const struct sigstruct *sigstruct)
{
    if (!enclave->secs.size || enclave->secs.attributes.flags & ATTR_INIT)
        return -EINVAL;
    sha256_finish(&enclave->measurement, enclave->mrenclave);
    if (memcmp(enclave->mrenclave, sigstruct->enclave_hash, 32))
        return -EPERM;

    struct sha256 signer;
    sha256_init(&signer);
    sha256_blocks(&signer, sigstruct->modulus, sizeof sigstruct->modulus);
    sha256_finish(&signer, enclave->mrsigner);
    enclave->isvprodid = sigstruct->isvprodid;
    enclave->isvsvn = sigstruct->isvsvn;
    enclave->secs.attributes.flags |= ATTR_INIT;
    memory_describe(enclave);
    return 0;
}

static long restrict_permissions(struct enclave *enclave,
                                 struct sgx_enclave_restrict_permissions *request)
{
    if (!valid_range(enclave, request->offset, request->length))
        return -EINVAL;
    memory_change_perms(enclave->secs.base + request->offset, request->length, request->permissions,
                        0);
    request->count = request->length;
    return 0;
}

static long modify_types(struct enclave *enclave, struct sgx_enclave_modify_types *request)
{
    if (!valid_range(enclave, request->offset, request->length))
        return -EINVAL;
    uint64_t address = enclave->secs.base + request->offset;
    if (request->page_type == PT_TCS)
        make_tcs(enclave, address, request->length);
    else if (request->page_type == PT_TRIM)
        memory_change_perms(address, request->length, 0, 0);
    else
        return -EINVAL;
    request->count = request->length;
    return 0;
}

static long remove_pages(struct enclave *enclave, struct sgx_enclave_remove_pages *request)
{
    if (!valid_range(enclave, request->offset, request->length))
        return -EINVAL;
    memory_remove(enclave->secs.base + request->offset, request->length);
    request->count = request->length;
    return 0;
}

long driver_ioctl(struct enclave *enclave, unsigned request, void *argument)
{
    uint64_t start = __rdtsc(), pages = 0;
    long result;

    switch (request) {
    case SGX_IOC_ENCLAVE_CREATE:
        result = create(enclave, (const void *)((struct sgx_enclave_create *)argument)->src);
        break;
    case SGX_IOC_ENCLAVE_ADD_PAGES:
        result = add_pages(enclave, argument);
        pages = result ? 0 : ((struct sgx_enclave_add_pages *)argument)->count / PAGE;
        break;
    case SGX_IOC_ENCLAVE_INIT:
        result = init(enclave, (const void *)((struct sgx_enclave_init *)argument)->sigstruct);
        break;
    default:
        result = request == SGX_IOC_ENCLAVE_RESTRICT_PERMISSIONS
                     ? restrict_permissions(enclave, argument)
                 : request == SGX_IOC_ENCLAVE_MODIFY_TYPES ? modify_types(enclave, argument)
                 : request == SGX_IOC_ENCLAVE_REMOVE_PAGES ? remove_pages(enclave, argument)
                                                           : -ENOTTY;
        ledger_charge(EDMM_OTHER, result == 0, start);
        return result;
    }
    ledger_charge(BUILD, pages, start);
    ledger_wait(BUILD, pages * knobs.page_add_ns);
    return result;
}
