/* The heap helper's malloc and its relatives, which call the allocator that the program would have
 * had without them, and tell the sampler.
 *
 * The library names no other that it needs, and no version of a symbol. It must load with any C
 * library that an enclave has, which may be older than the one it was built with, or musl. */
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

#include "sampler.h"

#define EXPORT __attribute__((visibility("default")))
#define SLOW_PATH __attribute__((noinline))
#define CALLER __builtin_return_address(0)

/* Before glibc 2.34, dlsym is in a library that a program may lack. glibc's own allocator is then
 * called by its second names. */
#pragma weak dlsym
extern __typeof__(malloc) __libc_malloc __attribute__((weak));
extern __typeof__(calloc) __libc_calloc __attribute__((weak));
extern __typeof__(realloc) __libc_realloc __attribute__((weak));
extern __typeof__(free) __libc_free __attribute__((weak));
extern __typeof__(memalign) __libc_memalign __attribute__((weak));
/* pthread_atfork itself is not in glibc's shared library. musl has no function of this name. */
extern int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void),
                             void *library) __attribute__((weak));

static void free_at_start(void *block);

static struct {
    void (*free)(void *block);
    void *(*malloc)(size_t size);
    void *(*calloc)(size_t count, size_t size);
    void *(*realloc)(void *block, size_t size);
    void *(*memalign)(size_t alignment, size_t size);
    void *(*aligned_alloc)(size_t alignment, size_t size);
    int (*posix_memalign)(void **block_ret, size_t alignment, size_t size);
} next = {.free = free_at_start};

static int posix_memalign_of_glibc(void **block_ret, size_t alignment, size_t size)
{
    if (alignment < sizeof(void *) || alignment & (alignment - 1))
        return EINVAL;
    void *block = __libc_memalign(alignment, size);
    if (!block)
        return ENOMEM;
    *block_ret = block;
    return 0;
}

/* The first call comes before there is a second thread, since starting one allocates. Returns false
 * to dlsym, which asks for memory in old versions of glibc and can do without it. */
static bool find_allocator(void)
{
    static volatile bool is_searching;
    if (is_searching)
        return false;
    if (next.malloc)
        return true;
    is_searching = true;
#define FIND(name, fallback) next.name = dlsym ? dlsym(RTLD_NEXT, #name) : (void *)fallback
    FIND(free, __libc_free);
    FIND(calloc, __libc_calloc);
    FIND(realloc, __libc_realloc);
    FIND(memalign, __libc_memalign);
    FIND(aligned_alloc, __libc_memalign);
    FIND(posix_memalign, posix_memalign_of_glibc);
    FIND(malloc, __libc_malloc);
    is_searching = false;
    return true;
}

static void free_at_start(void *block)
{
    if (find_allocator())
        next.free(block);
}

__attribute__((constructor)) static void follow_forks(void)
{
    if (__register_atfork)
        __register_atfork(sampler_before_fork, sampler_after_fork, sampler_in_child, NULL);
}

/* musl's functions call each other through these wrappers, so its blocks would count twice. */
static void *sampled(void *block, size_t size, const void *caller)
{
    if (__register_atfork)
        sampler_allocated(block, size, caller);
    else
        sampler_thread.stream.skip_bytes = UINT64_MAX;
    return block;
}

static SLOW_PATH void *sampled_malloc(size_t size, const void *caller)
{
    return find_allocator() ? sampled(next.malloc(size), size, caller) : NULL;
}

EXPORT void *malloc(size_t size)
{
    return sampler_skips(size) ? next.malloc(size) : sampled_malloc(size, CALLER);
}

static SLOW_PATH void free_sample(void *block)
{
    sampler_freed(block, 0);
    next.free(block);
}

EXPORT void free(void *block)
{
    if (__builtin_expect(blocks_chain_exists((uint64_t)block), false))
        free_sample(block);
    else
        next.free(block);
}

EXPORT void *calloc(size_t count, size_t size)
{
    size_t bytes;
    if (!__builtin_mul_overflow(count, size, &bytes) && sampler_skips(bytes))
        return next.calloc(count, size);
    return find_allocator() ? sampled(next.calloc(count, size), bytes, CALLER) : NULL;
}

/* The old block counts until the new one is there, since a failure leaves it. By then another
 * thread may have got its address, so it is known by its ticket. */
EXPORT void *realloc(void *old, size_t size)
{
    uint64_t ticket = blocks_chain_exists((uint64_t)old) ? sampler_ticket_of(old) : 0;
    bool skips = sampler_skips(size);
    if (skips && !ticket)
        return next.realloc(old, size);
    if (!find_allocator())
        return NULL;
    void *block = next.realloc(old, size);
    if (ticket && (block || !size))
        sampler_freed(old, ticket);
    return skips ? block : sampled(block, size, CALLER);
}

EXPORT void *memalign(size_t alignment, size_t size)
{
    if (sampler_skips(size))
        return next.memalign(alignment, size);
    return find_allocator() ? sampled(next.memalign(alignment, size), size, CALLER) : NULL;
}

EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
    if (sampler_skips(size))
        return next.aligned_alloc(alignment, size);
    return find_allocator() ? sampled(next.aligned_alloc(alignment, size), size, CALLER) : NULL;
}

EXPORT int posix_memalign(void **block_ret, size_t alignment, size_t size)
{
    if (sampler_skips(size))
        return next.posix_memalign(block_ret, alignment, size);
    int error = find_allocator() ? next.posix_memalign(block_ret, alignment, size) : ENOMEM;
    if (!error)
        sampled(*block_ret, size, CALLER);
    return error;
}
