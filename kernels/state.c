#include "state.h"

#include <stdlib.h>

void *sgxprof_allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    sgxprof_require(memory, "calloc");
    return memory;
}

#ifdef SGXPROF_TRUSTED /* an enclave of Intel's SDK has a heap, and no files */
uint64_t *sgxprof_map(size_t size) { return sgxprof_allocate(size, 1); }

void sgxprof_unmap(uint64_t *words, size_t size) { (void)size, free(words); }

static void remove_files(struct state *state) { (void)state; }
#else
#include <sys/mman.h>
#include <unistd.h>

uint64_t *sgxprof_map(size_t size)
{
    void *words = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sgxprof_require(words != MAP_FAILED, "mmap");
    return words;
}

void sgxprof_unmap(uint64_t *words, size_t size) { munmap(words, size); }

static void remove_files(struct state *state)
{
    for (int i = 0; i < 2; i++)
        if (state->fds[i] >= 0)
            close(state->fds[i]);
    if (state->path[0])
        unlink(state->path);
}
#endif

void *sgxprof_prepare_size(long size)
{
    struct state *state = malloc(sizeof(*state));
    sgxprof_require(state, "malloc");
    *state = (struct state){.size = size, .fds = {-1, -1}, .random = sgxprof_thread()};
    return state;
}

void *sgxprof_prepare_buffer(long size)
{
    struct state *state = sgxprof_prepare_size(size);
    if (size)
        state->words = sgxprof_map(size);
    for (long i = 0; i < size / 8; i++)
        state->words[i] = i;
    return state;
}

void sgxprof_clean_up(void *opaque)
{
    struct state *state = opaque;
    if (state->words)
        sgxprof_unmap(state->words, state->size);
    remove_files(state);
    free(state);
}
