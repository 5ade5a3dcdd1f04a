/* CPUID as the loader, and through it the enclave, sees it: the host's, plus what SGX implies. */
#include <cpuid.h>

#include "softsgx.h"

enum {
    LEAF_CACHE_DESCRIPTORS = 0x2,
    LEAF_CACHES = 0x4,
    LEAF_FEATURES = 0x7,
    LEAF_SGX = 0x12,
    LEAF_TSC = 0x15,
};
#define AMD_LEAF_CACHES 0x8000001d

void emulate_cpuid(greg_t *regs)
{
    uint32_t leaf = regs[REG_RAX], subleaf = regs[REG_RCX];
    uint32_t a = 0, b = 0, c = 0, d = 0;

    static uint32_t max_leaf, vendor;
    if (!vendor)
        max_leaf = __get_cpuid_max(0, &vendor);
    /* Gramine tells the application that the CPU is Intel's, so caches must be listed that way. */
    bool amd = vendor == signature_AMD_ebx;

    if (leaf == LEAF_SGX) {
        a = subleaf == 0 ? 3 : 0; /* SGX1 and SGX2 */
        b = subleaf == 0 ? MISC_EXINFO : 0;
    } else if (leaf == LEAF_TSC) {
        a = 1, b = 1000, c = tsc_hz / 1000; /* frequency = c * b / a */
    } else if (amd && leaf == LEAF_CACHE_DESCRIPTORS) {
        a = 0xff01; /* "see LEAF_CACHES" */
    } else if (amd && leaf == LEAF_CACHES) {
        __cpuid_count(AMD_LEAF_CACHES, subleaf, a, b, c, d);
    } else if (leaf <= max_leaf || leaf > LEAF_TSC) {
        __cpuid_count(leaf, subleaf, a, b, c, d);
    }

    if (leaf == 0 && a < LEAF_TSC)
        a = LEAF_TSC;
    if (leaf == LEAF_FEATURES && subleaf == 0)
        b |= bit_SGX;
    regs[REG_RAX] = a, regs[REG_RBX] = b, regs[REG_RCX] = c, regs[REG_RDX] = d;
}
