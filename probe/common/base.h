/* Atomic operations and system calls for both probes.
 *
 * A probe is a library that sgxprof preloads into the program that it records. There is one for
 * Gramine and one for Intel's SDK, and this folder has what they share. Gramine's threads cannot
 * use errno or malloc, so no code that they run here uses either. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_RELAXED)
#define SWAP_IF(place, old, new) __sync_bool_compare_and_swap(&(place), old, new)

static inline long raw_syscall(long number, long a, long b, long c, long d, long e)
{
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8)
                     : "rcx", "r11", "memory");
    return number;
}

/* SYS makes a system call with up to five arguments. It returns an error as a negative number. */
#define SYS_(number, a, b, c, d, e, ...)                                                           \
    raw_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e))
#define SYS(...) SYS_(__VA_ARGS__, 0, 0, 0, 0, 0)

/* Raises the count of a table's used entries so that it covers `index`. sgxprof reads no further
 * than that count, since reading a page of the shared memory makes it take up memory. */
static inline void mark_used(uint64_t *used_count, size_t index)
{
    for (uint64_t count; (count = LOAD(*used_count)) <= index;)
        SWAP_IF(*used_count, count, index + 1);
}
