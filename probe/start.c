/* Recognises the loader that sgxprof described, and joins the shared memory. */
#include <dlfcn.h>
#include <sys/auxv.h>

#include "joining.h"

struct probe_setup setup;
struct probe_shared *shared;
struct probe_process *process;
uint64_t bias;

static bool read_setup(const char *library)
{
    int fd = open_beside(library, ".setup", O_RDONLY);
    if (fd < 0)
        return false;
    bool is_whole = lseek(fd, 0, SEEK_END) == sizeof(setup) &&
                    pread(fd, &setup, sizeof(setup), 0) == sizeof(setup);
    close(fd);
    return is_whole;
}

static bool is_described(void)
{
    char path[sizeof(setup.loader)] = "";
    return readlink("/proc/self/exe", path, sizeof(path) - 1) > 0 &&
           !strcmp(path, setup.loader) && is_in_sgxprofs_pid_namespace();
}

static struct probe_process *claim_process(void)
{
    for (size_t i = 0; i < PROBE_PROCESSES; i++)
        if (SWAP_IF(shared->processes[i].pid, 0, getpid()))
            return &shared->processes[i];
    return NULL;
}

/* The launcher's shell and the user's wrappers load the library too, and must see nothing of it. */
__attribute__((constructor)) static void start(int argc, char **argv)
{
    Dl_info own;
    if (argc < 4 || !strstr(argv[1], "libpal") ||
        (strcmp(argv[2], "init") && strcmp(argv[2], "child")) || !dladdr(&bias, &own))
        return;
    uint64_t started_ns = now_ns();
    char **original = environment_hide(own.dli_fname);
    if (!original || !read_setup(own.dli_fname) || !is_described())
        return;
    shared = map_shared(own.dli_fname, sizeof(*shared));
    if (!shared || !threads_init() || !files_init())
        return;
    if (!(process = claim_process())) {
        STORE(shared->trouble, PROBE_NO_ROOM);
        return;
    }
    bias = getauxval(AT_ENTRY) - setup.entry;
    process->is_child = !strcmp(argv[2], "child");
    STORE(process->started_ns, started_ns);
    if (!calls_wrap(original))
        STORE(shared->trouble, PROBE_UNKNOWN_TABLE);
}
