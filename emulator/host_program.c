/* The life of a host program on the emulator: its start, its threads, its children and its end. */
#include <pthread.h>
#include <stdlib.h>
#include <x86intrin.h>

#include "softsgx.h"

#define LEAF_SGX 0x12
#define SGX2_BIT 2
/* The base-2 logarithms of the largest enclaves of 64 and of 32 bits. */
#define LARGEST_ENCLAVES (47 << 8 | 31)

bool in_host_program;

/* A thread that has entered an enclave has a value here: memory for a signal stack. */
static pthread_key_t signal_stack_key;

static stack_t current_signal_stack(void)
{
    stack_t current;
    sys(sigaltstack, 0, &current);
    return current;
}

static void end_thread(void *signal_stack)
{
    ticks_stop();
    if (current_signal_stack().ss_sp == signal_stack)
        sys(sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, 0);
    sys(munmap, signal_stack, OWN_SIGNAL_STACK_BYTES);
}

/* Comes before every entry. A signal must never be handled on the enclave's stack. */
void host_program_prepare_thread(void)
{
    if (pthread_getspecific(signal_stack_key))
        return;
    stack_t own = {.ss_sp = allocate(OWN_SIGNAL_STACK_BYTES), .ss_size = OWN_SIGNAL_STACK_BYTES};
    pthread_setspecific(signal_stack_key, own.ss_sp);
    if (current_signal_stack().ss_flags & SS_DISABLE)
        sys(sigaltstack, &own, 0);
    signals_unblock_own();
    cpu_disable_store_bypass();
    ticks_start();
}

static void continue_in_child(void)
{
    memory_unlock_in_child();
    ledger_restart_in_child();
    ticks_forget_in_child();
    if (pthread_getspecific(signal_stack_key))
        ticks_start();
}

static void end_process(int status, void *unused)
{
    (void)status, (void)unused;
    for (size_t i = 0; i < MAX_ENCLAVES; i++)
        if (enclaves[i].secs.size)
            memory_tear_down(&enclaves[i]);
    ledger_write();
}

static void start_process(void)
{
    knobs_init();
    pthread_key_create(&signal_stack_key, end_thread);
    __atomic_store_n(&in_host_program, true, __ATOMIC_RELEASE);
    signals_init();
    ledger_init();
    debug_access_publish();
    pthread_atfork(NULL, NULL, continue_in_child);
    /* Unlike atexit(), this waits for the destructors in which a runtime ends its enclaves. */
    on_exit(end_process, NULL);
}

static void protect_code(const uint8_t *code, size_t size, uint64_t address, void *protection)
{
    (void)code;
    if (sys(mprotect, address & -PAGE, size + address % PAGE, *(int *)protection) < 0)
        fatal("cannot make the runtime's code writable");
}

/* `runtime` is the file that holds the untrusted half of the SDK or of Open Enclave. */
void host_program_start(const struct dl_phdr_info *runtime)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_process);
    uint64_t start = __rdtsc();
    image_segments(runtime, PF_X, protect_code, &(int){PROT_READ | PROT_WRITE | PROT_EXEC});
    illegal_mark_runtime(runtime);
    image_segments(runtime, PF_X, protect_code, &(int){PROT_READ | PROT_EXEC});
    ledger_charge(OVERHEAD, 0, start);
}

/* These runtimes ask more about SGX than Gramine does. */
void host_program_cpuid(greg_t *regs)
{
    uint32_t leaf = regs[REG_RAX], subleaf = regs[REG_RCX];
    emulate_cpuid(regs);
    if (leaf == LEAF_SGX && subleaf == 0) {
        if (!knobs.edmm)
            regs[REG_RAX] &= ~SGX2_BIT;
        regs[REG_RDX] = LARGEST_ENCLAVES;
    } else if (leaf == LEAF_SGX && subleaf == 1) { /* the attributes that an enclave may have */
        regs[REG_RAX] = ATTR_DEBUG | ATTR_MODE64;
        regs[REG_RCX] = (uint32_t)_xgetbv(0);
    }
}
