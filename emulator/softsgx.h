/*
 * Interfaces between the parts of softsgx, the emulator of SGX hardware. It is preloaded into
 * Gramine's loader. docs/emulator.md says what it does.
 *
 * The loader's threads are not pthreads and share one TLS block, and much of this code runs in
 * signal handlers. So: no errno, no malloc, no stdio streams, and system calls go through sys().
 */
#pragma once

#include <elf.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "../collectors/native/kernel.h"
#include "sgx.h"

#pragma GCC visibility push(hidden)

#ifndef SA_RESTORER
#define SA_RESTORER 0x04000000
#endif

/* runtime.c */

long raw_syscall(long nr, long a, long b, long c, long d, long e, long f);
#define sys_(nr, a, b, c, d, e, f, ...)                                                            \
    raw_syscall(nr, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define sys(name, ...) sys_(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0)

_Noreturn void fatal(const char *message);
void *allocate(size_t size);
void lock(bool *flag);
void unlock(bool *flag);

/* knobs.c */

extern struct knobs {
    uint64_t round_trip_ns, aex_ns, trap_ns, page_add_ns, page_remove_ns, epc_fault_ns, word_read_ns;
    uint64_t timer_hz, epc_mib, first_touch, trap_cpuid, trap_rdtsc, ssbd;
    const char *ledger;
} knobs;

void knobs_init(void);

/* ledger.c */

enum cause {
    BUILD,
    OCALL,
    TIMER,
    ASYNC_SIGNAL,
    TRAP_SYSCALL,
    TRAP_CPUID,
    TRAP_RDTSC,
    TRAP_OTHER,
    FIRST_TOUCH,
    EPC_FAULT,
    EDMM_ADD,
    EDMM_OTHER,
    TEARDOWN,
    OVERHEAD,
    CAUSES
};
enum total { EENTERS, EEXITS, AEXS, EVICTIONS, TOTALS };

extern uint64_t tsc_hz;

void ledger_init(void);
void ledger_count(enum cause cause, uint64_t count);
void ledger_charge(enum cause cause, uint64_t count, uint64_t start_tsc);
void ledger_signal(enum cause cause, int signal);
void ledger_wait(enum cause cause, uint64_t ns);
void ledger_total(enum total total);
void ledger_write(void);

/* driver.c */

extern struct enclave {
    struct secs secs;
    uint64_t entry; /* the same for all threads */
    uint8_t mrenclave[32], mrsigner[32];
    uint16_t isvprodid, isvsvn;
} enclave;

static inline bool in_enclave(uint64_t address)
{
    return address - enclave.secs.base < enclave.secs.size;
}

long driver_mmap(uint64_t address, size_t size);
long driver_ioctl(unsigned request, void *argument);

/* memory.c */

/* A page's state. Its low bits are its permissions; SGX and mmap use the same values. */
enum {
    PAGE_PERMS = PROT_READ | PROT_WRITE | PROT_EXEC,
    PAGE_VALID = 1 << 3,
    PAGE_PENDING = 1 << 4, /* added by EAUG and not yet accepted */
    PAGE_PINNED = 1 << 5,  /* never evicted */
    PAGE_RESIDENT = 1 << 6,
    PAGE_TOUCHED = 1 << 7, /* has been resident */
    PAGE_QUEUED = 1 << 8,
    PAGE_TCS = 1 << 9,
};

enum fault { FAULT_REAL, FAULT_RETRY, FAULT_FIRST_TOUCH, FAULT_RELOADED, FAULT_AUGMENTED };

void memory_init(uint64_t lowest_mapped);
void memory_add(uint64_t address, size_t size, unsigned perms, bool pinned);
void memory_add_tcs(uint64_t address, size_t size);
void memory_describe(void);
void memory_pin(uint64_t address, size_t size);
void memory_change_perms(uint64_t address, size_t size, unsigned keep, unsigned add);
void memory_remove(uint64_t address, size_t size);
void memory_tear_down(void);
bool memory_accept(uint64_t address);
enum fault memory_fault(uint64_t address, unsigned error);
void memory_replace_byte(uint64_t address, uint8_t expected, uint8_t replacement);
bool memory_equals(uint64_t address, const void *bytes, size_t size);

/* debug_access.c */

/* Above any enclave, and below where Linux puts programs and their mappings. */
#define DESCRIPTION_ADDRESS 0x4f0000000000L

/* What a reader needs to know of an enclave. Until that is initialised, `end` is 0. */
struct description {
    uint64_t magic, word_ns;
    uint64_t base, start, end; /* `start` is its lowest mapped address */
    uint64_t states;           /* the address of each page's state */
    uint64_t first_tcs, last_tcs;
    bool debug, sparse; /* `sparse`: pages come and go, as with EDMM */
};

void debug_access_publish(void);
struct description *debug_access_own(void);
bool debug_access_is_description(const struct description *description);
bool debug_access_overlaps(const struct description *target, uint64_t address, size_t size);
/* pread64 on the target's /proc/PID/mem, as the driver would answer it. */
long debug_access_read(const struct description *target, int fd, void *buffer, size_t size,
                       uint64_t address);

/* transition.S */

extern const char eenter[], eenter_switched[], eexit[], eexit_switched[];
extern const char eresume[], eresume_popped[], eresume_end[], signal_return[];

/* cpu.c */

/* A thread interrupted inside the enclave. A signal's context lacks the segment bases. */
struct thread {
    struct tcs *tcs;
    ucontext_t *context;
    uint64_t fs, gs;
};

extern uint64_t eresume_site;

void cpu_init(void);
void cpu_init_tcs(struct tcs *tcs);
void cpu_redirect_eexit(uint8_t *code, size_t size);
bool cpu_suspend(ucontext_t *context, struct thread *thread);
void cpu_continue(const struct thread *thread);
void cpu_aex(const struct thread *thread, enum cause cause, int vector);

/* signals.c */

struct kernel_sigaction {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    const void *restorer;
    uint64_t mask;
};

void signals_init(void);
long signals_sigaction(int signal, const struct kernel_sigaction *action,
                       struct kernel_sigaction *old);
void signals_thread_start(void);
void signals_thread_stop(void);

/* exceptions.c */

bool exception_is_enclu(int signal, const greg_t *regs);

/* environment.c */

void environment_hide_emulator(char **envp);
/* Starts a child's loader, with the emulator and with what that inherits. */
long environment_execve(const char *path, char **argv, char **envp);

/* keys.c */

void ereport(const struct targetinfo *target, const uint8_t data[64], struct report *out);
unsigned egetkey(const struct keyrequest *request, uint8_t key[16]);

/* crypto.c */

struct sha256 {
    uint32_t state[8];
    uint64_t length;
};

void sha256_init(struct sha256 *hash);
void sha256_blocks(struct sha256 *hash, const void *data, size_t size);
void sha256_finish(struct sha256 *hash, uint8_t digest[32]);
void aes_cmac(const uint8_t key[16], const void *data, size_t size, uint8_t mac[16]);

/* elf.c */

struct elf {
    const uint8_t *image;
    size_t size;
};

bool elf_open(struct elf *elf, const char *path);
void elf_close(struct elf *elf);
const Elf64_Shdr *elf_section(const struct elf *elf, const char *name);
uint64_t elf_symbol(const struct elf *elf, const char *name);
uint64_t elf_symbol_size(const struct elf *elf, const char *name);
const uint8_t *elf_code(const struct elf *elf, uint64_t address, size_t size);
uint64_t elf_first_address(const struct elf *elf);
void elf_functions(const struct elf *elf,
                   void (*visit)(const uint8_t *code, size_t size, uint64_t address, void *data),
                   void *data);

/* illegal.c */

/* An opcode that is invalid in 64-bit mode. It replaces the 0x0f of an instruction to trap. */
#define MARK 0x06

void illegal_mark_loader(const struct elf *elf, uint64_t bias);
void illegal_mark_enclave(const char *path, uint64_t bias);
void illegal_mark_file(const struct elf *elf, uint64_t bias);
void illegal_mark_pal(const char *path, bool is_child);
enum cause illegal_cause(const uint8_t *code);

/* files.c */

#define FILES_VARIABLE "SOFTSGX_PARENT_FILES"

void files_watch(const struct elf *pal, uint64_t bias, bool is_child);
/* Returns whether a #UD came from one of its hooks, after which the thread can go on. */
bool files_run_hook(greg_t *regs);
/* The entry for a child's environment, or NULL. */
char *files_variable(void);

/* cpuid.c */

struct cpuid {
    uint32_t eax, ebx, ecx, edx;
};

struct cpuid cpuid_answer(struct cpuid (*host)(uint32_t leaf, uint32_t subleaf), uint32_t leaf,
                          uint32_t subleaf);
void emulate_cpuid(greg_t *regs);

#pragma GCC visibility pop
