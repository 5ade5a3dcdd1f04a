/*
 * Reads of an enclave through /proc/PID/mem, which on hardware the driver serves with EDBGRD.
 *
 * The reader is usually another process, so each enclave is described in an array at a fixed
 * address. The array ends at the first description that was never used.
 */
#include <errno.h>
#include <time.h>

#include "softsgx.h"

#define DESCRIPTION_MAGIC UINT64_C(0x3178677374666f73)
#define WORD_BYTES 8

static struct description *own;

void debug_access_publish(void)
{
    size_t size = (MAX_ENCLAVES + 1) * sizeof *own;
    long address = sys(mmap, DESCRIPTION_ADDRESS, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    /* If the address is taken, only the loader's own reads follow the rules. */
    own = address == DESCRIPTION_ADDRESS ? (void *)address : allocate(size);
    debug_access_slot(0);
}

/* Returns an empty description, which readers now see. */
struct description *debug_access_slot(size_t index)
{
    own[index] = (struct description){.magic = DESCRIPTION_MAGIC, .word_ns = knobs.word_read_ns};
    return &own[index];
}

bool debug_access_is_description(const struct description *description)
{
    return description->magic == DESCRIPTION_MAGIC;
}

bool debug_access_overlaps(const struct description *target, uint64_t address, size_t size)
{
    return size && address < target->end && address + size > target->start;
}

static bool is_readable(const struct description *target, int fd, uint64_t address, size_t size)
{
    if (!target->debug)
        return false;
    for (uint64_t page = address & -PAGE, end = address + size; page < end; page += PAGE) {
        bool may_be_tcs = page >= target->first_tcs && page <= target->last_tcs;
        uint16_t state;
        if (page < target->start || page >= target->end || !(target->sparse || may_be_tcs))
            continue;
        uint64_t state_address = target->states + (page - target->base) / PAGE * sizeof state;
        if (sys(pread64, fd, &state, sizeof state, state_address) != sizeof state ||
            (state & (PAGE_VALID | PAGE_PENDING)) != PAGE_VALID)
            return false;
        /* The rest of a TCS is the processor's own. */
        if (state & PAGE_TCS && end - page > offsetof(struct tcs, eenter))
            return false;
    }
    return true;
}

/* ledger_wait() is only for a process with enclaves, which has measured the TSC. */
static void spin(uint64_t ns)
{
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do
        clock_gettime(CLOCK_MONOTONIC, &now);
    while ((uint64_t)((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec) < ns);
}

long debug_access_read(const struct description *target, int fd, void *buffer, size_t size,
                       uint64_t address)
{
    if (!debug_access_overlaps(target, address, size))
        return sys(pread64, fd, buffer, size, address);
    /* The kernel asks the driver for a page's worth at a time, and gets all of it or nothing. */
    size_t allowed = 0;
    while (allowed < size && is_readable(target, fd, address + allowed, MIN(size - allowed, PAGE)))
        allowed += MIN(size - allowed, PAGE);
    if (!allowed)
        return -EIO;
    if (target->word_ns)
        spin((address % WORD_BYTES + allowed + WORD_BYTES - 1) / WORD_BYTES * target->word_ns);
    return sys(pread64, fd, buffer, allowed, address);
}
