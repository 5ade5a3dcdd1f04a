/* A checksum that asks the CPU for its features on every call. In an enclave CPUID traps.
 * usage: hot_cpuid [BLOCKS] [fixed]    "fixed" asks once. */
#include <cpuid.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) static int has_wide_registers(void)
{
    unsigned a, b, c, d;
    __cpuid_count(7, 0, a, b, c, d);
    return (b & bit_AVX2) != 0;
}

static uint32_t checksum(const uint8_t *block, size_t size, int wide)
{
    uint32_t sums[2] = {0};
    for (size_t i = 0; i < size; i++)
        sums[wide & i] += block[i] * (i + 1);
    return sums[0] + sums[1];
}

int main(int argc, char **argv)
{
    long blocks = argc > 1 ? atol(argv[1]) : 50000;
    static uint8_t block[256];
    uint32_t sum = 0;
    int wide = has_wide_registers();
    for (long i = 0; i < blocks; i++) {
        block[i % sizeof(block)] += i;
        sum += checksum(block, sizeof(block), argc > 2 ? wide : has_wide_registers());
    }
    printf("%ld blocks, checksum %08x\n", blocks, sum);
    return 0;
}
