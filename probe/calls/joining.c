/* Joins the shared memory. A process does that only when it creates an enclave. */
#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "calls.h"

#include "../common/joining.h"

struct calls_shared *shared;
static unsigned long tracer_pid;

/* A parent in another PID namespace has no id in its child's. */
static void notice_new_pid_namespace(void)
{
    if (!getppid())
        has_foreign_ids = true;
}

bool join(void)
{
    struct loaded_file library;
    if (!LOAD(shared) && loaded_file_of(&shared, &library)) {
        struct calls_shared *memory = map_shared(library.name, sizeof(*shared));
        if (!memory)
            return LOAD(shared) != NULL;
        if (!is_in_sgxprofs_pid_namespace())
            STORE(has_foreign_ids, true);
        if (SWAP_IF(shared, NULL, memory))
            pthread_atfork(NULL, NULL, notice_new_pid_namespace);
        else
            munmap(memory, sizeof(*shared));
    }
    return LOAD(shared) != NULL;
}

static void allow_tracer(void) { prctl(PR_SET_PTRACER, tracer_pid, 0, 0, 0); }

/* Threads are stopped for their stacks by a child of sgxprof, which is no ancestor of the program.
 * With kernel.yama.ptrace_scope = 1 that needs the program's consent. It is given before the
 * program starts, so that a choice of its own replaces it, and only in a run that takes stacks. */
__attribute__((constructor)) static void consent_to_stacks(void)
{
    struct loaded_file library;
    char digits[16] = "";
    int saved_errno = errno;
    int fd =
        loaded_file_of(&shared, &library) ? open_beside(library.name, ".tracer", O_RDONLY) : -1;
    if (fd >= 0 && read(fd, digits, sizeof(digits) - 1) > 0) {
        tracer_pid = strtoul(digits, NULL, 10);
        allow_tracer();
        pthread_atfork(NULL, NULL, allow_tracer);
    }
    if (fd >= 0)
        close(fd);
    errno = saved_errno;
}
