/* The probe's parts that need no loader. usage: probe_parts PART [ARGUMENT]... */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gramine/probe.h"

struct probe_setup setup;
struct probe_shared *shared;
struct probe_process *process;

/* Two callers make an OCALL in turn, 9 to 1, and one call in the middle is slow. Prints their
 * weights, whether the slow call got a stack, and the share of the time that stacks took. */
static void sample(uint64_t between_ns, uint64_t stack_ns)
{
    enum { CALLS = 2000000, SLOW_NS = 50000000 };
    static struct sampler sampler;
    static struct sampler_kind kind;
    uint64_t now = NS_PER_S, held = 0, weights[2] = {0}, slow_weight = 0;
    for (long call = 0; call < CALLS; call++) {
        uint64_t host_ns = call == CALLS / 2 + 1 ? SLOW_NS : 100;
        now += between_ns + host_ns;
        uint64_t weight = sampler_event(&sampler, &kind, now, host_ns, held);
        if (!weight)
            continue;
        weights[call % 10 == 0] += weight;
        slow_weight += host_ns == SLOW_NS ? weight : 0;
        now += stack_ns;
        held += stack_ns;
        sampler_note_cost(&sampler, stack_ns);
    }
    printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %f\n", weights[0], weights[1], slow_weight,
           (double)held / (now - NS_PER_S));
}

/* Prints the environment as the loader reads it: in one piece, from its first string on. */
static void hide(const char *library)
{
    char **original = environment_hide(library);
    const char *at = environ[0];
    for (char **entry = environ; *entry; entry++, at += strlen(at) + 1)
        puts(at);
    puts("--");
    for (char **entry = original; *entry; entry++) {
        puts(*entry);
        free(*entry);
    }
    free(original);
}

/* Opens each path as descriptor 9 and writes 5 bytes to it. Prints every file's figures. */
static void use_files(char **paths)
{
    shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    process = shared->processes;
    files_init();
    for (int fd = 9; *paths; paths++) {
        files_note(PROBE_OPENS, paths, fd, 0);
        files_note(PROBE_WRITES, &fd, 5, files_of(PROBE_WRITES, &fd));
        files_note(PROBE_CLOSES, &fd, 0, files_of(PROBE_CLOSES, &fd));
    }
    for (struct probe_file *file = shared->files; file < shared->files + PROBE_FILES; file++)
        if (file->calls)
            printf("%" PRIu64 " %" PRIu64 " %s\n", file->opens, file->written_bytes, file->name);
}

/* Opens each path in turn under one descriptor, and prints whether the first of 100 writes to it
 * counts as interruptible, and whether the last does. */
static void judge_writes(char **paths)
{
    interruptions_init();
    for (; *paths; paths++) {
        int fd = open(*paths, O_RDONLY | O_NONBLOCK);
        if (fd < 0)
            exit(2);
        bool first = interruptions_possible(PROBE_WRITES, &fd), last = first;
        for (int call = 1; call < 100; call++)
            last = interruptions_possible(PROBE_WRITES, &fd);
        printf("%d%d\n", first, last);
        interruptions_forget(fd);
        close(fd);
    }
}

int main(int argc, char **argv)
{
    if (argc == 4 && !strcmp(argv[1], "sample"))
        sample(atol(argv[2]), atol(argv[3]));
    else if (argc == 3 && !strcmp(argv[1], "hide"))
        hide(argv[2]);
    else if (!strcmp(argv[1], "interruptions"))
        judge_writes(argv + 2);
    else
        use_files(argv + 2);
    return 0;
}
