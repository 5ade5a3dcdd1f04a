/* Resolves a path as another process would, within that process's own root.
 * paths.h has the contracts. */
#include "paths.h"

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_LINKS 40 /* the kernel's own limit */

static int read_link(const char *link, char target_ret[PATH_MAX])
{
    ssize_t length = readlink(link, target_ret, PATH_MAX);
    if (length < 0)
        return -errno;
    if (length == PATH_MAX)
        return -ENAMETOOLONG;
    target_ret[length] = '\0';
    return 0;
}

static int join(const char *first, const char *second, char path_ret[PATH_MAX])
{
    return snprintf(path_ret, PATH_MAX, "%s/%s", first, second) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

static int read_proc_link(uint32_t pid, const char *name, char target_ret[PATH_MAX])
{
    char link[64];
    snprintf(link, sizeof(link), "/proc/%" PRIu32 "/%s", pid, name);
    return read_link(link, target_ret);
}

/* Gives the target of /proc/PID/NAME as the process would spell it. For a process in a chroot, the
 * kernel puts the chroot's own path in front. */
static int read_inner_link(uint32_t pid, const char *name, char target_ret[PATH_MAX])
{
    char root[PATH_MAX];
    int error = read_proc_link(pid, "root", root) ?: read_proc_link(pid, name, target_ret);
    if (error || !strcmp(root, "/"))
        return error;
    size_t length = strlen(root);
    if (strncmp(target_ret, root, length) || (target_ret[length] && target_ret[length] != '/'))
        return -ENOENT;
    memmove(target_ret, target_ret + length, strlen(target_ret + length) + 1);
    return 0;
}

/* `path` starts as the root. Appends each component of `remaining`, which is used up. */
static int walk(char path[PATH_MAX], char remaining[PATH_MAX])
{
    const size_t root_length = strlen(path);
    int links = 0;
    for (char *rest = remaining; rest;) {
        const char *component = strsep(&rest, "/");
        size_t length = strlen(path);
        if (!*component || !strcmp(component, "."))
            continue;
        if (!strcmp(component, "..")) {
            if (length > root_length)
                *strrchr(path, '/') = '\0';
            continue;
        }
        if (snprintf(path + length, PATH_MAX - length, "/%s", component) >= PATH_MAX - (int)length)
            return -ENAMETOOLONG;

        char target[PATH_MAX], expanded[PATH_MAX];
        int error = read_link(path, target);
        if (error == -EINVAL) /* It exists, and is no link. */
            continue;
        if (error)
            return error;
        if (++links > MAX_LINKS)
            return -ELOOP;
        if ((error = join(target, rest ?: "", expanded)))
            return error;
        rest = strcpy(remaining, expanded);
        path[*target == '/' ? root_length : length] = '\0';
    }
    return 0;
}

static bool is_same_file(const char *first_path, const char *second_path)
{
    struct stat first, second;
    return !stat(first_path, &first) && !stat(second_path, &second) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

int sgxprof_locate_file(uint32_t pid, const char *name, char path_ret[PATH_MAX])
{
    char folder[PATH_MAX] = "", absolute[PATH_MAX];
    int root_length = snprintf(path_ret, PATH_MAX, "/proc/%" PRIu32 "/root", pid);
    int error = *name == '/' ? 0 : read_inner_link(pid, "cwd", folder);
    if (error || (error = join(folder, name, absolute)) || (error = walk(path_ret, absolute)))
        return error;
    const char *inner = path_ret + root_length;
    if (is_same_file(path_ret, inner))
        memmove(path_ret, inner, strlen(inner) + 1);
    return 0;
}
