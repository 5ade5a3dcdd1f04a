/*
 * The handler for a trap on CPUID or RDTSC reads the instruction, and must not find a MARK there.
 * In a host program's enclave that handler is the user's, so it cannot be edited as Gramine's is.
 * It is given the address of a *shadow* instead: the true bytes, followed by a jump to the
 * instruction after the real one.
 *
 * The bytes end a page that cannot be executed, so a handler that does not step over them faults.
 */
#include <string.h>

#include "softsgx.h"

#define MAX_SHADOWS 4096
#define SHADOW_BYTES (2 * PAGE)
#define JUMP_THROUGH_NEXT_WORD "\xff\x25\0\0\0\0"
#define JUMP_BYTES 6

static struct shadow {
    uint64_t site;
    const uint8_t *bytes;
} shadows[MAX_SHADOWS];
static size_t count;
static uint8_t *pages;
static bool busy;

static uint8_t *jump_of(size_t index) { return pages + index * SHADOW_BYTES + PAGE; }

static void add_shadow(struct shadow shadow, size_t length)
{
    if (count == MAX_SHADOWS)
        fatal("too many instructions trap");
    pages = pages ?: allocate(MAX_SHADOWS * SHADOW_BYTES);
    uint8_t *jump = jump_of(count);
    uint64_t target = shadow.site + length;
    memcpy(jump - length, shadow.bytes, length);
    memcpy(jump, JUMP_THROUGH_NEXT_WORD, JUMP_BYTES);
    memcpy(jump + JUMP_BYTES, &target, sizeof target);
    if (sys(mprotect, jump, PAGE, PROT_READ | PROT_EXEC) < 0)
        fatal("cannot make a page executable");
    shadows[count] = shadow;
    __atomic_store_n(&count, count + 1, __ATOMIC_RELEASE);
}

uint64_t shadow_of(uint64_t address)
{
    const uint8_t *bytes;
    size_t length = illegal_original((const uint8_t *)address, &bytes), index = 0;
    if (!length)
        return address;
    lock(&busy);
    /* A later enclave may have another instruction at the same address. */
    while (index < count && (shadows[index].site != address || shadows[index].bytes != bytes))
        index++;
    if (index == count)
        add_shadow((struct shadow){address, bytes}, length);
    unlock(&busy);
    return (uint64_t)jump_of(index) - length;
}

uint64_t shadow_site(uint64_t address)
{
    size_t known = __atomic_load_n(&count, __ATOMIC_ACQUIRE);
    size_t index = (address - (uint64_t)pages) / SHADOW_BYTES;
    return index < known ? shadows[index].site : 0;
}
