/* An application may inherit the loader's environment, and must find it as it would without us.
 *
 * The loader needs the strings in one piece, and the auxiliary vector behind their pointers. So
 * what comes before our part moves up over it. This library is the last in LD_PRELOAD, which makes
 * its constructor the first to run: nothing holds a pointer to those strings yet. */
#include <stdlib.h>
#include <unistd.h>

#include "probe.h"

#define PRELOAD "LD_PRELOAD="

static char **copy_environment(void)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **copy = calloc(count + 1, sizeof(*copy));
    for (size_t i = 0; copy && i < count; i++)
        if (!(copy[i] = strdup(environ[i])))
            return NULL;
    return copy;
}

static bool is_in_one_piece(char **last)
{
    for (char **entry = environ; entry < last; entry++)
        if (entry[1] != entry[0] + strlen(entry[0]) + 1)
            return false;
    return true;
}

char **environment_hide(const char *library)
{
    char **entry = environ, **original = copy_environment();
    while (*entry && strncmp(*entry, PRELOAD, strlen(PRELOAD)))
        entry++;
    char *ours = *entry ? strstr(*entry, library) : NULL;
    if (!ours || !is_in_one_piece(entry))
        return original;

    char *value = *entry + strlen(PRELOAD), *end = ours + strlen(library);
    bool is_alone = ours == value && !*end;
    char *start = is_alone ? *entry : ours - (ours > value);
    size_t size = end + is_alone - start;
    memmove(environ[0] + size, environ[0], start - environ[0]);
    for (char **moved = environ; moved <= entry; moved++)
        *moved += size;
    if (is_alone) {
        memmove(environ + 1, environ, (entry - environ) * sizeof(*entry));
        environ++;
    }
    return original;
}
