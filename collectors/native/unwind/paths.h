/* Finds the file that another process means by a path.
 *
 * In a container or a chroot, a path may name another file than it does for sgxprof, or none. Such
 * a file is reached as /proc/PID/root/PATH. The kernel would resolve an absolute symbolic link in
 * that path from sgxprof's own root, so links are followed here, and the result contains none.
 *
 * A file that sgxprof finds under the same path gets that path alone, which outlasts the process.
 * The functions return 0 or a negative errno. */
#pragma once

#include <limits.h>
#include <stdint.h>

/* A relative `name` starts at the process's working directory. */
int sgxprof_locate_file(uint32_t pid, const char *name, char path_ret[PATH_MAX]);
