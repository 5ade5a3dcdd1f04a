/* Each ECALL has one of the costs that only hardware has, apart from `compute`, which has none. */
#include <sgx_trts_exception.h>
#include <stdlib.h>

#include "planted_t.h"

#define PAGE_BYTES 4096
#define MIB (1L << 20)
#define NAMED __attribute__((noipa))

uint64_t compute(long rounds)
{
    volatile uint64_t value = 1;
    while (rounds--)
        value = value * 6364136223846793005 + 1;
    return value;
}

long add_one(long value) { return value + 1; }

/* CPUID and RDTSC both have two bytes. */
static int skip_instruction(sgx_exception_info_t *info)
{
    info->cpu_context.rip += 2;
    return EXCEPTION_CONTINUE_EXECUTION;
}

NAMED static void detect_features(void)
{
    unsigned leaf = 1;
    __asm__ volatile("cpuid" : "+a"(leaf) : : "rbx", "rcx", "rdx");
}

NAMED static void read_clock(void) { __asm__ volatile("rdtsc" : : : "rax", "rdx"); }

int ask_cpu(long times, int reads_clock)
{
    void *handler = sgx_register_exception_handler(1, skip_instruction);
    while (handler && times--)
        reads_clock ? read_clock() : detect_features();
    return sgx_unregister_exception_handler(handler);
}

NAMED static void touch_pages(volatile char *bytes, size_t size)
{
    for (size_t offset = 0; offset < size; offset += PAGE_BYTES)
        bytes[offset]++;
}

NAMED static char *allocate_rows(long mib)
{
    char *rows = malloc(mib * MIB);
    if (rows)
        touch_pages(rows, mib * MIB);
    return rows;
}

int build_table(long mib, int frees)
{
    char *rows = allocate_rows(mib);
    int is_built = rows != NULL;
    if (frees)
        free(rows);
    return is_built;
}

NAMED static uint64_t sum_rows(const volatile char *rows, long mib)
{
    uint64_t sum = 0;
    for (long offset = 0; offset < mib * MIB; offset += PAGE_BYTES)
        sum += rows[offset];
    return sum;
}

uint64_t scan_table(long mib, long passes)
{
    uint64_t sum = 1;
    const char *rows = allocate_rows(mib);
    while (rows && passes--)
        sum += sum_rows(rows, mib);
    return rows ? sum : 0;
}

NAMED long descend(long kib)
{
    volatile char frame[1024];
    frame[0] = 1;
    long below = kib > 1 ? descend(kib - 1) : 0;
    return below + frame[0];
}

/* Returns once so many threads are inside, so each needs a TCS of its own. */
void meet(long threads)
{
    static long arrived;
    __atomic_add_fetch(&arrived, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < threads)
        __asm__ volatile("pause");
}

void fill_hosts_buffer(char *buffer, size_t size) { touch_pages(buffer, size); }
