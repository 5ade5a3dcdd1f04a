/* A kernel that traps. The SDK emulates no instruction, so it brings a handler of its own. */
#include <sgx_trts_exception.h>

#include "state.h"

#define CPUID_BYTES 2

static int skip_cpuid(sgx_exception_info_t *info)
{
    info->cpu_context.rip += CPUID_BYTES;
    info->cpu_context.rax = 0;
    return EXCEPTION_CONTINUE_EXECUTION;
}

static void *prepare_handler(long parameter)
{
    sgxprof_require(sgx_register_exception_handler(1, skip_cpuid), "registering a handler");
    return sgxprof_prepare_size(parameter);
}

/* No CPU gives 0 for its own model. */
static bool has_trapped(void)
{
    unsigned leaf = 1;
    __asm__ volatile("cpuid" : "+a"(leaf) : : "rbx", "rcx", "rdx");
    return !leaf;
}

REPEATED(run_trap, has_trapped())
KERNEL(trap, prepare_handler, run_trap)
