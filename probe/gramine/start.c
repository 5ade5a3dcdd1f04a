/* The probe's constructor. It recognises the loader that sgxprof described, joins the shared
 * memory, and puts the probe in front of the OCALLs. */
#include <dlfcn.h>
#include <sys/auxv.h>

#include "../common/joining.h"
#include "probe.h"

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

static bool is_the_described_loader(void)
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
    Dl_info library;
    if (argc < 4 || !strstr(argv[1], "libpal") ||
        (strcmp(argv[2], "init") && strcmp(argv[2], "child")) || !dladdr(&bias, &library))
        return;
    uint64_t started_ns = now_ns();
    char **original = environment_hide(library.dli_fname);
    if (!original || !read_setup(library.dli_fname) || !is_the_described_loader())
        return;
    shared = map_shared(library.dli_fname, sizeof(*shared));
    if (!shared || !threads_init() || !files_init() || !interruptions_init() || !requests_init())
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
