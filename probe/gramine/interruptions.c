/* Tells which OCALLs the signal of the probe's timer could interrupt.
 *
 * In a run with stacks, the timer also fires while a thread is blocked. Its signal would end a wait
 * or cut a write short, so calls.c blocks it during an OCALL, at the price of two system calls.
 * Those are saved for the calls that are known to be safe: the ones that never wait, and reads and
 * writes of a regular file on a local file system. Everything else counts as interruptible. */
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "probe.h"

/* Older kernel headers lack this one. */
#ifndef XFS_SUPER_MAGIC
#define XFS_SUPER_MAGIC 0x58465342
#endif

/* Examining a descriptor takes two system calls too, and on a network file system a round trip. So
 * it is done only for one that has been read or written this often. */
#define USES_BEFORE_EXAMINING 16
enum { INTERRUPTIBLE = USES_BEFORE_EXAMINING + 1, UNINTERRUPTIBLE };

/* For each descriptor, this has its uses so far, or one of the two verdicts above. */
static uint8_t *state_by_fd;

bool interruptions_init(void)
{
    state_by_fd = map_private(MAX_FDS);
    return state_by_fd != NULL;
}

/* On these file systems, only a fatal signal ends a read or a write. That is not so for FUSE, for
 * some network file systems or for /proc, and an overlay may have any of those beneath it. */
static bool is_local_regular_file(int fd)
{
    struct stat file = {0};
    struct statfs system = {0};
    if (SYS(SYS_fstat, fd, &file) || !S_ISREG(file.st_mode) || SYS(SYS_fstatfs, fd, &system))
        return false;
    switch ((uint32_t)system.f_type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
    case TMPFS_MAGIC: return true;
    default: return false;
    }
}

static bool is_interruptible(int fd)
{
    if (fd < 0 || fd >= MAX_FDS)
        return true;
    uint8_t state = LOAD(state_by_fd[fd]);
    if (state < USES_BEFORE_EXAMINING)
        SWAP_IF(state_by_fd[fd], state, state + 1);
    /* The swap fails if another thread has closed the descriptor meanwhile. */
    if (state == USES_BEFORE_EXAMINING)
        SWAP_IF(state_by_fd[fd], state,
                is_local_regular_file(fd) ? UNINTERRUPTIBLE : INTERRUPTIBLE);
    return state != UNINTERRUPTIBLE;
}

bool interruptions_possible(enum probe_role role, const void *arguments)
{
    if (role == PROBE_READS || role == PROBE_WRITES)
        return is_interruptible(FIELD(int, arguments, 0));
    return role != PROBE_NEVER_WAITS;
}

void interruptions_forget(int fd)
{
    if (fd >= 0 && fd < MAX_FDS)
        STORE(state_by_fd[fd], 0);
}
