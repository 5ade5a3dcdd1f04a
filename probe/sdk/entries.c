/* Sees each entry into an enclave on hardware, and each exit that reaches the runtime.
 *
 * The runtime enters through a function of the kernel's vDSO, and gives that a handler, which is
 * called at each exit and at each exception. So an exception raises no signal, and the runtime's
 * own entries pass no exported function. The runtime keeps the vDSO's function in a variable. This
 * file puts its own function there, which puts its own handler in front of the runtime's. */
#include <elf.h>
#include <sys/auxv.h>

#include "sdk.h"

/* These are the leaves of ENCLU with which a thread enters, and goes on after an exception. */
enum { EENTER = 2, ERESUME = 3 };
enum { PAGE_FAULT = 14 };

/* This is the start of the kernel's struct sgx_enclave_run. */
struct run {
    uint64_t tcs;
    uint32_t function;
    uint16_t exception_vector, exception_error_code;
    uint64_t exception_address, user_handler;
};

typedef int handler(long rdi, long rsi, long rdx, long rsp, long r8, long r9, struct run *run);

__attribute__((used)) static uint64_t vdso_function;
static handler *runtimes_handler;
extern const char entries_enter[] __attribute__((visibility("hidden")));
extern const char entries_on_exit[] __attribute__((visibility("hidden")));

/* Holds the thread for its stack, if one is due. Its registers are still as the CPU saved them. */
static void sample_exception(enum exception_kind kind, uint64_t tcs)
{
    struct call_slot *slot = shared->takes_stacks ? threads_own_slot() : NULL;
    if (!slot)
        return;
    uint64_t weight = threads_stack_weight(slot, kind, now_ns(), 0);
    if (weight) {
        slot->exception_tcs = tcs;
        threads_ask_for_stack(slot, kind, weight, 0);
    }
}

static int on_exception(long rdi, long rsi, long rdx, long rsp, long r8, long r9, struct run *run)
{
    struct hardware_events *events = growth_events_at(run->tcs);
    if (!events)
        return runtimes_handler(rdi, rsi, rdx, rsp, r8, r9, run);
    /* A page fault in the enclave comes this far if the enclave has yet to accept the page. */
    if (run->exception_vector != PAGE_FAULT || !growth_events_at(run->exception_address)) {
        ADD(events->traps, 1);
        sample_exception(EXCEPTION_TRAP, run->tcs);
        return runtimes_handler(rdi, rsi, rdx, rsp, r8, r9, run);
    }
    sample_exception(EXCEPTION_NEW_PAGE, run->tcs);
    /* Of the memory that is added on use, only a thread's stack lies below its TCS. */
    if (run->exception_address > run->tcs) {
        ADD(events->demanded_pages, 1);
        return runtimes_handler(rdi, rsi, rdx, rsp, r8, r9, run);
    }
    /* The enclave adds all the pages down to those that its handler needs, each with a fault. The
     * page that raised the exception may have had its own before, so this is a lower bound. */
    uint64_t faults_before = faults_of_thread();
    int next = runtimes_handler(rdi, rsi, rdx, rsp, r8, r9, run);
    uint64_t faults = faults_of_thread() - faults_before;
    ADD(events->stack_exceptions, 1);
    ADD(events->stack_pages, MAX(faults, 1));
    return next;
}

__attribute__((used)) static void before_entry(struct run *run)
{
    if (!run->user_handler)
        return;
    if (LOAD(runtimes_handler) != (handler *)run->user_handler)
        STORE(runtimes_handler, (handler *)run->user_handler);
    run->user_handler = (uint64_t)entries_on_exit;
    faults_cross(growth_events_at(run->tcs));
}

/* Returns the handler to call. */
__attribute__((used)) static handler *after_exit(const struct run *run)
{
    faults_cross(NULL);
    return run->function == ERESUME ? on_exception : runtimes_handler;
}

/* A handler returns the leaf with which the vDSO is to enter again, if any. */
__attribute__((used)) static void after_handler(const struct run *run, int next)
{
    if (next == EENTER || next == ERESUME)
        faults_cross(growth_events_at(run->tcs));
}

/* Neither function can be written in C. The vDSO lets the enclave change registers that C expects
 * to be kept, and it passes to the enclave whatever a handler leaves in those of the arguments. */
#define PUSH_ARGUMENTS "push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9;"
#define POP_ARGUMENTS "pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi;"
#define BEGIN(name)                                                                                \
    ".text; .hidden " #name "; .type " #name ", @function; " #name ": .cfi_startproc; endbr64;"    \
    "push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16;"                                    \
    "mov %rsp, %rbp; .cfi_def_cfa_register %rbp; and $-16, %rsp;"
#define END(name, instruction)                                                                     \
    "leave; .cfi_def_cfa %rsp, 8;" instruction "; .cfi_endproc; .size " #name ", . - " #name ";"
/* The seventh argument of both is the `struct run`. */
#define RUN "16(%rbp)"

// clang-format off
__asm__(BEGIN(entries_enter)
        PUSH_ARGUMENTS "mov " RUN ", %rdi; call before_entry;" POP_ARGUMENTS
        END(entries_enter, "jmp *vdso_function(%rip)"));

__asm__(BEGIN(entries_on_exit)
        PUSH_ARGUMENTS "mov " RUN ", %rdi; call after_exit;" POP_ARGUMENTS
        "sub $8, %rsp; push " RUN "; call *%rax;"
        "mov %rax, (%rsp);" /* This keeps the handler's result in the place of its argument. */
        PUSH_ARGUMENTS "mov " RUN ", %rdi; mov %eax, %esi; call after_handler;" POP_ARGUMENTS
        "mov (%rsp), %rax;"
        END(entries_on_exit, "ret"));
// clang-format on

/* Returns the address of the vDSO's function, or 0 if the kernel is too old or has no SGX. */
static uint64_t find_vdso_function(void)
{
    const char *image = (const char *)getauxval(AT_SYSINFO_EHDR);
    if (!image)
        return 0;
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_DYNSYM)
            continue;
        const Elf64_Sym *symbols = (const Elf64_Sym *)(image + table->sh_offset);
        const char *names = image + sections[table->sh_link].sh_offset;
        for (size_t i = 0; i < table->sh_size / sizeof(*symbols); i++)
            if (!strcmp(names + symbols[i].st_name, "__vdso_sgx_enter_enclave"))
                return (uint64_t)image + symbols[i].st_value;
    }
    return 0;
}

/* A packaged runtime has no symbols, so its variable is known only by its value. */
bool entries_watch(const void *runtime_function)
{
    uint64_t function = find_vdso_function();
    if (!function)
        return false;
    STORE(vdso_function, function);
    struct loaded_words variables = loaded_zeroed_variables(runtime_function);
    for (uint64_t *word = variables.first; word < variables.end; word++) {
        if (LOAD(*word) == function)
            STORE(*word, (uint64_t)entries_enter);
        if (LOAD(*word) == (uint64_t)entries_enter)
            return true;
    }
    return false;
}
