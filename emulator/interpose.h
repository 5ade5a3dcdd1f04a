/*
 * For the files that stand in for functions of the C library, which are the only symbols that the
 * emulator exports. It comes before any other header, so that those rename no function.
 */
#pragma once

#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>

#include "softsgx.h"

#define EXPORT __attribute__((visibility("default")))
#define ALIAS(name) __attribute__((alias(name)))
#define MAX_FD 1024

/* The C library's function of that name. */
#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static __typeof__(name) *next;                                                             \
        next = next ?: dlsym(RTLD_NEXT, #name);                                                    \
    })

/* Turns the result of a system call into that of the C library's function. */
static inline long with_errno(long result)
{
    if (result >= 0)
        return result;
    errno = -result;
    return -1;
}
