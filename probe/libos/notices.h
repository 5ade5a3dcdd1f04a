/* What the helper in a copy's LibOS tells sgxprof about the enclave's mappings.
 *
 * A "notice" is a sched_yield OCALL whose argument is no pointer, but a word with its top bit set.
 * The probe holds the thread until sgxprof has answered. Whatever does not fit into that word goes
 * into the "board", which is memory of the loader's. An enclave can write to that directly, and it
 * takes up none of the enclave's own room.
 *
 * collectors/runtimes/gramine/memory/board.py declares the same, and a test holds the two together.
 * Nothing here holds any contents of a mapping. */
#pragma once

#include <stdint.h>

#define NOTICE_FLAG (UINT64_C(1) << 63)
#define NOTICE_VALUE_BITS 56
#define NOTICE_VALUE_MASK ((UINT64_C(1) << NOTICE_VALUE_BITS) - 1)

/* sgxprof answers each notice with the id + 1 of the thread's stack, or with 0 if it has none. */
enum notice {
    NOTICE_START,   /* The probe alone answers this one, with the board's address. */
    NOTICE_MAPPED,  /* The thread has made a mapping. */
    NOTICE_GROWN,   /* The listed mappings are more than ever before, but may not last. */
    NOTICE_PEAK,    /* They are the peak, which the process is about to leave. */
    NOTICE_SURVEY,  /* Some that it had at the peak are about to go. */
    NOTICE_REFUSED, /* They left no room for as many bytes as the value says. */
    NOTICE_EXIT,    /* The value is the process's exit status. */
    NOTICE_MARKED,  /* The program has called sched_yield with the mark, and with this value. */
    NOTICE_CLEARING, /* The first listed mapping is a thread's stack, and is about to be cleared. */
};

static inline uint64_t notice_word(enum notice notice, uint64_t value)
{
    return NOTICE_FLAG | (uint64_t)notice << NOTICE_VALUE_BITS | (value & NOTICE_VALUE_MASK);
}

static inline enum notice notice_of(uint64_t word)
{
    return (word & ~NOTICE_FLAG) >> NOTICE_VALUE_BITS;
}

#define COMMENT_BYTES 16
#define BOARD_MAPPINGS (1 << 18)

struct listed_mapping {
    uint64_t begin, end;
    uint64_t file; /* This is the address of the LibOS's handle, or 0. */
    uint32_t protection, flags;
    char comment[COMMENT_BYTES];
};

struct board {
    /* sgxprof writes these. The helper may ask for stacks that it could do without until it has
     * had `stacks_allowed`. It clears `may_repeat` when it lists the same peak once more. */
    uint64_t stacks_allowed, may_repeat;
    uint64_t first_serial; /* The probe sets this, so that no two processes count alike. */
    uint64_t stacks_taken;
    /* These are the bytes that are mapped now, the most since sgxprof last cleared that field, and
     * the most so far. */
    uint64_t level_bytes, recent_bytes, peak_bytes;
    /* The rest describes the moment of the last listing. Mappings can lie from `bottom` to `top`,
     * and the next two are the LibOS's own count and its high-water mark. */
    uint64_t bottom, top, total_bytes, high_water_bytes;
    uint64_t refused_protection, refused_flags;
    uint64_t count;
    struct listed_mapping mappings[BOARD_MAPPINGS];
};
