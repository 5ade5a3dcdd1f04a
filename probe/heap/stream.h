/* Chooses bytes at random from a stream of allocations.
 *
 * The stream is cut into intervals, and one byte of each is chosen, which stands for all of them.
 * Each byte thus counts once on average, whatever the sizes and their order. Independent choices
 * would do that too, but would leave long stretches without any. A zeroed stream is ready. */
#pragma once

#include <stdint.h>

struct stream {
    uint64_t skip_bytes;     /* before the next chosen byte */
    uint64_t interval_bytes; /* of the interval that this byte is in */
    uint64_t rest_bytes;     /* from that byte to the interval's end */
    uint64_t certain_bytes;  /* An allocation of this size has a chosen byte wherever it starts. */
};

/* This is the generator SplitMix64. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static inline void stream_choose(struct stream *stream, uint64_t interval_bytes, uint64_t *random)
{
    uint64_t offset = (unsigned __int128)random_next(random) * interval_bytes >> 64;
    stream->skip_bytes += stream->rest_bytes + offset;
    stream->rest_bytes = interval_bytes - offset;
    stream->certain_bytes = stream->interval_bytes + interval_bytes;
    stream->interval_bytes = interval_bytes;
}

/* Passes an allocation, and returns the bytes that it stands for, which for most is 0. One that is
 * sure to be chosen stands for exactly itself. New intervals have `interval_bytes`. */
static inline uint64_t stream_pass(struct stream *stream, uint64_t size, uint64_t interval_bytes,
                                   uint64_t *random)
{
    if (!stream->interval_bytes)
        stream_choose(stream, interval_bytes, random);
    if (size >= stream->certain_bytes)
        return size;
    uint64_t bytes = 0;
    while (stream->skip_bytes < size) {
        bytes += stream->interval_bytes;
        stream_choose(stream, interval_bytes, random);
    }
    stream->skip_bytes -= size;
    return bytes;
}
