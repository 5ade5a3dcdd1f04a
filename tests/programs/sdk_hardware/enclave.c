#include <sgx_trts_exception.h>
#include <stdint.h>
#include <stdlib.h>

#include "hardware_t.h"

#define PAGE_BYTES 4096
#define CPUID_OPCODE 0xa20f
#define RDTSC_OPCODE 0x310f
#define HANDLERS_ANSWER 42

void nothing(void) {}

void call_out(long times)
{
    while (times--)
        nothing_outside();
}

/* Like the handlers that people write, it reads the instruction and steps over it. */
static int answer_instruction(sgx_exception_info_t *info)
{
    uint16_t opcode = *(const uint16_t *)info->cpu_context.rip;
    int is_known = info->exception_vector == SGX_EXCEPTION_VECTOR_UD &&
                   (opcode == CPUID_OPCODE || opcode == RDTSC_OPCODE);
    if (!is_known && info->exception_vector != SGX_EXCEPTION_VECTOR_DE)
        return EXCEPTION_CONTINUE_SEARCH;
    info->cpu_context.rax = HANDLERS_ANSWER;
    info->cpu_context.rip += 2;
    return EXCEPTION_CONTINUE_EXECUTION;
}

__attribute__((noinline)) static uint32_t ask_processor(int is_rdtsc)
{
    uint32_t answer = 0;
    if (is_rdtsc)
        __asm__ volatile("rdtsc" : "+a"(answer) : : "rdx");
    else
        __asm__ volatile("cpuid" : "+a"(answer) : : "rbx", "rcx", "rdx");
    return answer;
}

/* Returns how often the handler answered. */
long trap(long times, int is_rdtsc)
{
    long answered = 0;
    void *handler = sgx_register_exception_handler(1, answer_instruction);
    while (times--)
        answered += ask_processor(is_rdtsc) == HANDLERS_ANSWER;
    sgx_unregister_exception_handler(handler);
    return answered;
}

void trap_unhandled(void) { ask_processor(0); }

long divide_by_zero(void)
{
    uint32_t quotient = 1, remainder = 0;
    void *handler = sgx_register_exception_handler(1, answer_instruction);
    __asm__ volatile("div %%ecx" : "+a"(quotient), "+d"(remainder) : "c"(0));
    sgx_unregister_exception_handler(handler);
    return quotient;
}

void sweep_heap(size_t bytes, int rounds)
{
    volatile char *block = malloc(bytes);
    if (!block)
        abort();
    while (rounds--)
        for (size_t at = 0; at < bytes; at += PAGE_BYTES)
            block[at] = 1;
}

static void use_stack(size_t bytes)
{
    volatile char frame[PAGE_BYTES / 2];
    frame[0] = 1;
    if (bytes > sizeof frame)
        use_stack(bytes - sizeof frame);
    frame[1] = frame[0];
}

/* Waits until that many threads are inside. Only those that EDMM added have stacks that grow. */
void meet(int threads, size_t stack_bytes)
{
    static int arrived;
    __atomic_fetch_add(&arrived, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < threads)
        doze();
    use_stack(stack_bytes);
}

/* Returns 0 if its registers survived every interruption. */
double compute(int *until)
{
    double sum = 0;
    long steps = 0;
    for (; !__atomic_load_n(until, __ATOMIC_RELAXED); steps++)
        sum += 0.5;
    return sum - 0.5 * steps;
}
