/* Reads and writes of one block of a file. The option is allowed, trusted, encrypted or tmpfs.
 * A colon and the file's length in bytes may follow it. Each word of the file holds its index. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "state.h"

/* Many times what Gramine caches of an encrypted file. trusted.dat has this length too, and a
 * trusted file of another one is called trusted-LENGTH.dat. */
#define USUAL_FILE_BYTES (4 << 20)

static void open_trusted(struct state *state, long file_bytes)
{
    char path[64] = "trusted.dat";
    if (file_bytes != USUAL_FILE_BYTES)
        snprintf(path, sizeof(path), "trusted-%ld.dat", file_bytes);
    state->fds[0] = open(path, O_RDONLY);
    sgxprof_require(state->fds[0] >= 0, path);
}

static void *prepare_file(long size)
{
    char kind[16] = "";
    long file_bytes = USUAL_FILE_BYTES;
    sscanf(sgxprof_option(), "%15[a-z]:%ld", kind, &file_bytes);
    sgxprof_require(size >= 8 && size <= file_bytes && size % 8 == 0,
                    "a block has whole words of 8 bytes, and is no longer than the file");
    struct state *state = sgxprof_prepare_buffer(size);
    state->blocks = file_bytes / size;
    if (!strcmp(kind, "trusted")) {
        open_trusted(state, file_bytes);
        return state;
    }
    struct state *content = sgxprof_prepare_buffer(file_bytes);
    snprintf(state->path, sizeof(state->path), "%s/file%d", kind, sgxprof_thread());
    unlink(state->path);
    state->fds[0] = open(state->path, O_RDWR | O_CREAT, 0600);
    sgxprof_require(write(state->fds[0], content->words, file_bytes) == file_bytes, state->path);
    sgxprof_clean_up(content);
    return state;
}

static void next_block(struct state *state, bool at_random)
{
    uint64_t blocks = state->blocks;
    state->at = at_random ? sgxprof_random(&state->random, blocks) : (state->at + 1) % blocks;
}

/* `value` is what the latest write added to its block's last word. */
static long read_block(struct state *state)
{
    size_t count = state->size / 8;
    ssize_t got = pread(state->fds[0], state->words, state->size, state->at * state->size);
    sgxprof_require(got == (ssize_t)state->size &&
                        state->words[count - 1] == (state->at + 1) * count - 1 + state->value,
                    "the block has what was written");
    return 1;
}

static long write_block(struct state *state)
{
    size_t count = state->size / 8;
    state->words[count - 1] = (state->at + 1) * count - 1 + ++state->value;
    ssize_t put = pwrite(state->fds[0], state->words, state->size, state->at * state->size);
    sgxprof_require(put == (ssize_t)state->size, "pwrite");
    return 1;
}

static void check_last_block(void *opaque)
{
    struct state *state = opaque;
    memset(state->words, 0, state->size);
    read_block(state);
    sgxprof_clean_up(state);
}

#define FILE_KERNEL(label, at_random, transfer)                                                    \
    static long label(void *state)                                                                 \
    {                                                                                              \
        next_block(state, at_random);                                                              \
        return transfer(state);                                                                    \
    }                                                                                              \
    SGXPROF_KERNEL(label, .prepare = prepare_file, .run = label, .clean_up = check_last_block)

FILE_KERNEL(sequential_read, false, read_block)
FILE_KERNEL(sequential_write, false, write_block)
FILE_KERNEL(random_read, true, read_block)
FILE_KERNEL(random_write, true, write_block)
