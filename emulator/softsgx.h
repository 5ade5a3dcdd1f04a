/*
 * Interfaces between the parts of softsgx, the emulator of SGX hardware. docs/emulator.md says what
 * it does. It is preloaded into one of two kinds of process: Gramine's loader, or a *host program*,
 * which is an ordinary program in which Intel's SDK or Open Enclave builds enclaves.
 *
 * The loader's threads are not pthreads and share one TLS block, and much of this code runs in
 * signal handlers. So: no errno, no malloc, no stdio streams, and system calls go through sys().
 */
#pragma once

#include <elf.h>
#include <link.h>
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

#define SIGNAL_BIT(signal) (1UL << ((signal) - 1))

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
    uint64_t round_trip_ns, aex_ns, trap_ns, page_add_ns, page_remove_ns, epc_fault_ns,
        word_read_ns;
    uint64_t timer_hz, epc_mib, first_touch, trap_cpuid, trap_rdtsc, ssbd;
    uint64_t vdso, edmm; /* only for a host program */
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
    /* Only a host program has the rest. */
    ECALL,
    RUNTIME_ECALL,
    RUNTIME_OCALL,
    EDMM_OCALL,
    EDMM_FAULT,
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
void ledger_restart_in_child(void);

/* crypto.c */

struct sha256 {
    uint32_t state[8];
    uint64_t length;
};

void sha256_init(struct sha256 *hash);
void sha256_blocks(struct sha256 *hash, const void *data, size_t size);
void sha256_finish(struct sha256 *hash, uint8_t digest[32]);
void aes_cmac(const uint8_t key[16], const void *data, size_t size, uint8_t mac[16]);

/* enclaves.c */

#define MAX_ENCLAVES 128

struct enclave {
    struct secs secs; /* its size is 0 until ECREATE */
    bool is_taken;
    uint64_t lowest_mapped;
    uint64_t entry; /* the same for all threads */
    struct sha256 measurement;
    uint8_t mrenclave[32], mrsigner[32];
    uint16_t isvprodid, isvsvn;
    uint16_t *states; /* by page; they belong to memory.c */
    size_t valid_pages;
    struct description *description;
};

extern struct enclave enclaves[MAX_ENCLAVES];

struct enclave *enclave_create(void);
void enclave_destroy(struct enclave *enclave);
/* The enclave whose range holds the address, or NULL. */
struct enclave *enclave_at(uint64_t address);

/* driver.c */

/* Maps the enclave's range. `placement` is MAP_FIXED or MAP_FIXED_NOREPLACE. */
long driver_reserve(struct enclave *enclave, uint64_t address, size_t size, int placement);
long driver_ioctl(struct enclave *enclave, unsigned request, void *argument);

/* eviction.c */

void eviction_push(uint64_t address);
uint64_t eviction_pop(void);
bool eviction_is_empty(void);
/* Makes room for every page of the enclaves that exist now, and forgets those of any other. */
void eviction_fit_enclaves(void);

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

enum fault {
    FAULT_REAL,
    FAULT_UNACCEPTED,
    FAULT_RETRY,
    FAULT_FIRST_TOUCH,
    FAULT_RELOADED,
    FAULT_AUGMENTED,
};

void memory_init(struct enclave *enclave, const struct secs *secs);
void memory_deinit(struct enclave *enclave);
void memory_unlock_in_child(void);
void memory_add(uint64_t address, size_t size, unsigned perms, bool pinned);
void memory_add_tcs(uint64_t address, size_t size);
void memory_describe(const struct enclave *enclave);
void memory_pin(uint64_t address, size_t size);
void memory_change_perms(uint64_t address, size_t size, unsigned keep, unsigned add);
void memory_remove(uint64_t address, size_t size);
void memory_tear_down(struct enclave *enclave);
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
    bool is_only;       /* its process will have no other enclave */
};

void debug_access_publish(void);
struct description *debug_access_slot(size_t index);
bool debug_access_is_description(const struct description *description);
bool debug_access_overlaps(const struct description *target, uint64_t address, size_t size);
/* pread64 on the target's /proc/PID/mem, as the driver would answer it. */
long debug_access_read(const struct description *target, int fd, void *buffer, size_t size,
                       uint64_t address);

/* readers.c */

/* Reads one of the descriptions of another process. Returns false past the last. */
bool readers_copy_description(pid_t pid, size_t index, struct description *found_ret);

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

/* Where an interrupted ERESUME starts again, if not at the AEP. */
extern uint64_t eresume_site;

void cpu_init_tcs(const struct enclave *enclave, struct tcs *tcs);
void cpu_disable_store_bypass(void);
bool cpu_suspend(ucontext_t *context, struct thread *thread);
void cpu_continue(const struct thread *thread);
void cpu_aex(const struct thread *thread, enum cause cause, int vector);

/* exits.c */

void exits_prepare_gramine(const struct enclave *enclave);
void exits_redirect_gramine(uint8_t *code, size_t size);
void exits_redirect_image(const struct dl_phdr_info *image);

/* events.c */

/* What a signal inside the enclave amounts to. */
struct event {
    enum cause cause;
    bool aex;
    int vector;
    int host_signal; /* 0 if the kernel would resolve it alone */
    uint64_t extra_ns;
};

struct event event_in_enclave(int signal, const siginfo_t *info, greg_t *regs);
/* Returns whether a signal outside the enclave was the emulator's own doing, and deals with it. */
bool event_consume_outside(int signal, const siginfo_t *info, greg_t *regs);

/* ticks.c */

#define TIMER_SIGNAL SIGVTALRM

void ticks_start(void);
void ticks_stop(void);
void ticks_forget_in_child(void);

/* signals.c */

#define EXCEPTIONS                                                                                 \
    (SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGFPE) |          \
     SIGNAL_BIT(SIGSYS))
/* The signal stack that the emulator gives a host program's thread is known by this odd size. */
#define OWN_SIGNAL_STACK_BYTES (67 * PAGE)

struct kernel_sigaction {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    const void *restorer;
    uint64_t mask;
};

void signals_init(void);
void signals_unblock_own(void);
long signals_sigaction(int signal, const struct kernel_sigaction *action,
                       struct kernel_sigaction *old);

/* exceptions.c */

bool exception_is_enclu(int signal, const greg_t *regs);

/* environment.c */

void environment_hide_emulator(char **envp);
/* Starts a child's loader, with the emulator and with what that inherits. */
long environment_execve(const char *path, char **argv, char **envp);

/* keys.c */

void ereport(const struct enclave *enclave, const struct targetinfo *target, const uint8_t data[64],
             struct report *out);
unsigned egetkey(const struct enclave *enclave, const struct keyrequest *request, uint8_t key[16]);

/* elf.c */

typedef void code_visitor(const uint8_t *code, size_t size, uint64_t address, void *data);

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
void elf_functions(const struct elf *elf, code_visitor *visit, void *data);

/* image.c */

bool image_of_enclave(const struct enclave *enclave, struct dl_phdr_info *image_ret);
bool image_at(const void *address, struct dl_phdr_info *image_ret);
/* Visits each loaded segment that has the flags `wanted`, such as PF_X. */
void image_segments(const struct dl_phdr_info *image, unsigned wanted, code_visitor *visit,
                    void *data);
void image_functions(const struct dl_phdr_info *image, code_visitor *visit, void *data);

/* illegal.c */

/* An opcode that is invalid in 64-bit mode. It replaces the 0x0f of an instruction to trap. */
#define MARK 0x06

void illegal_mark_loader(const struct elf *elf, uint64_t bias);
void illegal_mark_enclave(const char *path, uint64_t bias);
void illegal_mark_file(const struct elf *elf, uint64_t bias);
void illegal_mark_pal(const char *path, uint64_t entry, bool is_child);
void illegal_mark_runtime(const struct dl_phdr_info *image);
void illegal_mark_image(const struct dl_phdr_info *image);
/* Returns the length of the marked instruction at `code` and its true bytes, or 0. */
size_t illegal_original(const uint8_t *code, const uint8_t **bytes_ret);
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

/* host_program.c */

extern bool in_host_program;

void host_program_start(const struct dl_phdr_info *runtime);
void host_program_prepare_thread(void);
void host_program_cpuid(greg_t *regs);

/* device.c */

bool device_is_named(const char *path);
int device_open(int flags);
void device_forget(int fd);

/* calls.c */

/* These take RDI at an entry or an exit. They return CAUSES for the return from a call. */
enum cause calls_cause_of_entry(uint64_t rdi);
enum cause calls_cause_of_exit(uint64_t rdi);

/* shadows.c */

/* Returns the address of a marked instruction's shadow, and any other address as it is. */
uint64_t shadow_of(uint64_t address);
/* Returns the instruction whose shadow is at that address, or 0. */
uint64_t shadow_site(uint64_t address);

/* vdso.c and vdso_entry.S */

extern const char __vdso_sgx_enter_enclave[], vdso_aep[], vdso_exception[];

/* After an AEX: if the thread entered through the vDSO, sends the exception there. */
bool vdso_take_exception(greg_t *regs, int vector);

#pragma GCC visibility pop
