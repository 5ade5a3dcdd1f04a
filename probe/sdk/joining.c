/* Joins the shared memory. A process does that only when it creates an enclave. */
#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "sdk.h"

#include "../joining.h"

struct sdk_shared *sdk;
static unsigned long tracer_pid;

bool join(void)
{
    struct loaded_file library;
    if (!LOAD(sdk) && loaded_file_of(&sdk, &library)) {
        struct sdk_shared *memory = map_shared(library.name, sizeof(*sdk));
        if (memory && !SWAP_IF(sdk, NULL, memory))
            munmap(memory, sizeof(*sdk));
    }
    return LOAD(sdk) != NULL;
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
    int fd = loaded_file_of(&sdk, &library) ? open_beside(library.name, ".tracer", O_RDONLY) : -1;
    if (fd >= 0 && read(fd, digits, sizeof(digits) - 1) > 0) {
        tracer_pid = strtoul(digits, NULL, 10);
        allow_tracer();
        pthread_atfork(NULL, NULL, allow_tracer);
    }
    if (fd >= 0)
        close(fd);
    errno = saved_errno;
}
