/* The parts of probe/calls that need no runtime.
 * usage: call_probe_parts records | slots | functions */
#include <assert.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "calls/calls.h"

enum { CALLS = 200, PROCESSES = 300 };

struct calls_shared *shared;

static void register_all(void)
{
    registry_enclave("/first.so");
    registry_enclave("/second.so");
    for (uint64_t index = 0; index < CALLS; index++)
        registry_call((struct call_record){.index = index});
}

/* Processes race for the same records, and are stopped or killed in the middle of it. */
static void race_for_records(void)
{
    pid_t children[4];
    for (int i = 0; i < 4; i++)
        if (!(children[i] = fork()))
            for (alarm(60);;)
                register_all();
    usleep(10000);
    for (int i = 0; i < 4; i++)
        kill(children[i], i % 2 ? SIGSTOP : SIGKILL);
    register_all();
    for (int i = 0; i < 4; i++) {
        kill(children[i], SIGKILL);
        waitpid(children[i], NULL, 0);
    }
    assert(shared->enclaves_used == 2 && shared->calls_used == CALLS && !shared->overflowed);
    for (uint64_t index = 0; index < CALLS; index++)
        assert(shared->calls[registry_call((struct call_record){.index = index})].index == index);
}

/* Each process ends without freeing its slot, while this one keeps its own. */
static void abandon_slots(void)
{
    struct call_slot *kept = registry_slot();
    for (int i = 0, status; i < PROCESSES; i++) {
        if (!fork())
            _exit(registry_slot() == NULL);
        assert(wait(&status) > 0 && !status);
    }
    assert(shared->slots_used == 2 && shared->slots[1].base.threads == PROCESSES);
    assert(kept->base.tid == (uint64_t)getpid() && kept->base.threads == 1);
}

static void find_functions(void)
{
    struct loaded_file file;
    Dl_info expected;
    void *function = dlsym(RTLD_NEXT, "getppid");
    assert(loaded_next_function("getppid") == function);
    assert(!loaded_next_function("no_such_function"));
    assert(loaded_file_of(function, &file) && dladdr(function, &expected));
    assert(!strcmp(file.name, expected.dli_fname) && file.bias == (uint64_t)expected.dli_fbase);
    assert(!loaded_file_of(&file, &file));
}

int main(int argc, char **argv)
{
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert(argc == 2 && shared != MAP_FAILED);
    if (!strcmp(argv[1], "records"))
        race_for_records();
    else if (!strcmp(argv[1], "slots"))
        abandon_slots();
    else
        find_functions();
    puts("as expected");
    return 0;
}
