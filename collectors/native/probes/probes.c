/* The kernels behind `sgxprof calibrate`. They run in a folder that has `plain/`, `vault/` and
 * `trusted.dat`. Parameters are sizes in bytes. */
#include <cpuid.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

#include "harness.h"

#define PAGE_BYTES 4096
#define LINE_BYTES 64
#define BATCH 64
/* Several times what Gramine caches of an encrypted file. */
#define VAULT_BYTES (1 << 20)

struct state {
    size_t size;
    char *bytes;
    int fds[2];
    void **link;
};

static char *map(size_t size)
{
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sgxprof_require(bytes != MAP_FAILED, "mmap");
    return bytes;
}

static long touch(volatile char *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += PAGE_BYTES)
        bytes[at]++;
    return size / PAGE_BYTES;
}

static void *prepare_size(long size)
{
    struct state *state = malloc(sizeof(*state));
    sgxprof_require(state, "malloc");
    *state = (struct state){.size = size, .fds = {-1, -1}};
    return state;
}

static void *prepare_buffer(long size)
{
    struct state *state = prepare_size(size);
    if (size)
        touch(state->bytes = map(size), size);
    return state;
}

static void clean_up(void *opaque)
{
    struct state *state = opaque;
    if (state->bytes)
        munmap(state->bytes, state->size);
    for (int i = 0; i < 2; i++)
        if (state->fds[i] >= 0)
            close(state->fds[i]);
    free(state);
}

#define REPEATED(name, statement)                                                                  \
    static long name(void *opaque)                                                                 \
    {                                                                                              \
        struct state *state = opaque;                                                              \
        (void)state;                                                                               \
        for (int i = 0; i < BATCH; i++) {                                                          \
            statement;                                                                             \
        }                                                                                          \
        return BATCH;                                                                              \
    }

static void raw_getppid(void)
{
    long result;
    __asm__ volatile("syscall" : "=a"(result) : "a"(SYS_getppid) : "rcx", "r11", "memory");
}

/* Gramine remembers this leaf, so the trap comes without an OCALL. */
static void cached_cpuid(void)
{
    unsigned a = 7, b, c = 0, d;
    __asm__ volatile("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
}

REPEATED(run_getppid, getppid())
REPEATED(run_yield, sched_yield())
REPEATED(run_syscall, raw_getppid())
REPEATED(run_cpuid, cached_cpuid())
REPEATED(run_rdtsc, __asm__ volatile("rdtsc" : : : "rax", "rdx"))
REPEATED(run_signal, __asm__ volatile("ud2"))
REPEATED(run_write, sgxprof_require(pwrite(state->fds[0], state->bytes, state->size, 0) ==
                                        (ssize_t)state->size,
                                    "pwrite"))
REPEATED(run_read,
         sgxprof_require(pread(state->fds[0], state->bytes, state->size, 0) == (ssize_t)state->size,
                         "pread"))
REPEATED(run_clock, sgxprof_require(!clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0}), "clock"))
REPEATED(run_chase, state->link = *state->link)

static void skip_instruction(int number, siginfo_t *details, void *context)
{
    (void)number, (void)details;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2;
}

static void *prepare_signal(long size)
{
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = skip_instruction, .sa_flags = SA_SIGINFO},
              NULL);
    return prepare_size(size);
}

static struct state *prepare_file(long size, const char *path, int flags)
{
    struct state *state = prepare_buffer(size);
    sgxprof_require((state->fds[0] = open(path, flags, 0600)) >= 0, path);
    return state;
}

static void *prepare_plain(long size) { return prepare_file(size, "plain/file", O_RDWR | O_CREAT); }

static void *prepare_trusted(long size) { return prepare_file(size, "trusted.dat", O_RDONLY); }

static long write_vault(void *opaque)
{
    struct state *state = opaque;
    for (size_t at = 0; at < VAULT_BYTES; at += state->size)
        sgxprof_require(pwrite(state->fds[0], state->bytes, state->size, at) > 0, "pwrite");
    return VAULT_BYTES / state->size;
}

static long read_vault(void *opaque)
{
    struct state *state = opaque;
    for (size_t at = 0; at < VAULT_BYTES; at += state->size)
        sgxprof_require(pread(state->fds[0], state->bytes, state->size, at) > 0, "pread");
    return VAULT_BYTES / state->size;
}

static void *prepare_vault(long size)
{
    unlink("vault/file");
    struct state *state = prepare_file(size, "vault/file", O_RDWR | O_CREAT);
    write_vault(state);
    return state;
}

static void *prepare_pipe(long size)
{
    struct state *state = prepare_buffer(size);
    sgxprof_require(!pipe(state->fds), "pipe");
    return state;
}

static long run_pipe(void *opaque)
{
    struct state *state = opaque;
    sgxprof_require(write(state->fds[1], state->bytes, state->size) == (ssize_t)state->size,
                    "write");
    for (ssize_t left = state->size, got; left; left -= got)
        sgxprof_require((got = read(state->fds[0], state->bytes, left)) > 0, "read");
    return 1;
}

/* Keeps its mappings, so that the next one is fresh too. */
static long map_fresh(void *opaque)
{
    struct state *state = opaque;
    return touch(map(state->size), state->size);
}

static long map_again(void *opaque)
{
    struct state *state = opaque;
    char *bytes = map(state->size);
    long pages = touch(bytes, state->size);
    munmap(bytes, state->size);
    return pages;
}

static long scan(void *opaque)
{
    struct state *state = opaque;
    return touch(state->bytes, state->size);
}

/* Sattolo's shuffle makes one cycle through all cache lines. */
static void *prepare_chase(long size)
{
    struct state *state = prepare_buffer(size);
    size_t lines = size / LINE_BYTES, stride = LINE_BYTES / sizeof(void *);
    void **slots = state->link = (void **)state->bytes;
    for (size_t i = 0; i < lines; i++)
        slots[i * stride] = &slots[i * stride];
    for (size_t i = lines - 1; i; i--) {
        void **a = &slots[i * stride], **b = &slots[random() % i * stride], *held = *a;
        *a = *b;
        *b = held;
    }
    return state;
}

static void *do_nothing(void *argument) { return argument; }

static long run_thread(void *state)
{
    pthread_t thread;
    void *result;
    sgxprof_require(!pthread_create(&thread, NULL, do_nothing, state) &&
                        !pthread_join(thread, &result) && result == state,
                    "thread");
    return 1;
}

static long run_fork(void *opaque)
{
    (void)opaque;
    int status;
    pid_t child = fork();
    if (!child)
        _exit(0);
    sgxprof_require(child > 0 && waitpid(child, &status, 0) == child && !status, "fork");
    return 1;
}

const struct sgxprof_kernel sgxprof_kernels[] = {
    {"getppid", prepare_size, run_getppid, clean_up, false},
    {"yield", prepare_size, run_yield, clean_up, false},
    {"syscall", prepare_size, run_syscall, clean_up, false},
    {"cpuid", prepare_size, run_cpuid, clean_up, false},
    {"rdtsc", prepare_size, run_rdtsc, clean_up, false},
    {"clock", prepare_size, run_clock, clean_up, false},
    {"thread", prepare_size, run_thread, clean_up, false},
    {"signal", prepare_signal, run_signal, clean_up, false},
    {"write", prepare_plain, run_write, clean_up, false},
    {"read_trusted", prepare_trusted, run_read, clean_up, false},
    {"write_encrypted", prepare_vault, write_vault, clean_up, false},
    {"read_encrypted", prepare_vault, read_vault, clean_up, false},
    {"pipe", prepare_pipe, run_pipe, clean_up, false},
    {"map_fresh", prepare_size, map_fresh, clean_up, true},
    {"map_again", prepare_size, map_again, clean_up, false},
    /* Its pages stay mapped, so that what follows finds the EPC full. */
    {"scan", prepare_buffer, scan, NULL, false},
    {"chase", prepare_chase, run_chase, clean_up, false},
    {"fork", prepare_buffer, run_fork, clean_up, true},
    {0},
};
