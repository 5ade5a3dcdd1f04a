/* A profile under construction: modules, code locations and distinct stacks with their counts.
 * A module is an ELF file, a location is an address in one, and a space is the code that one
 * process has mapped.
 *
 * Memory grows with the number of distinct stacks, never with the number of samples. Functions
 * that return int give 0 or a negative errno. Not thread-safe. */
#pragma once

#include "languages.h"
#include "table.h"

#define SGXPROF_MAX_DEPTH 512

enum sgxprof_trap {
    SGXPROF_TRAP_NONE,
    SGXPROF_TRAP_CPUID,
    SGXPROF_TRAP_RDTSC,
    SGXPROF_TRAP_SYSCALL,
    SGXPROF_TRAP_OTHER
};

/* Start-up lasts until a process is first seen in a stack that its own program began. */
enum sgxprof_phase { SGXPROF_PHASE_STARTUP, SGXPROF_PHASE_RUN, SGXPROF_PHASE_LOAD };

/* Why a stack lacks its outermost frames. */
enum sgxprof_cut { SGXPROF_CUT_NONE, SGXPROF_CUT_NO_UNWIND_INFO, SGXPROF_CUT_TOO_DEEP };

/* Functions of a runtime that CFI alone does not lead through, or that say what a sample is. */
enum sgxprof_landmark {
    SGXPROF_LANDMARK_NONE,
    SGXPROF_LANDMARK_TIMER_THREAD, /* the loop that serves the timers of the program */
    SGXPROF_LANDMARK_SOCKET,       /* sends or receives a whole vector at once */
    SGXPROF_LANDMARK_SYSCALL_ENTRY,
    SGXPROF_LANDMARK_FALSE_FRAME, /* exists only for a debugger */
    SGXPROF_LANDMARK_NO_CFI,      /* its CFI is knowingly wrong */
    SGXPROF_LANDMARK_HANDLER,
    SGXPROF_LANDMARK_HANDLER_ENTRY, /* the handler's first byte, where every trap is sampled */
};

/* Names a landmark among the functions of the files of that role. With SGXPROF_LANDMARK_NONE, it
 * gives the base name of such a file instead. */
struct sgxprof_landmark_name {
    enum sgxprof_role role;
    enum sgxprof_landmark landmark;
    char name[128];
};

struct sgxprof_location {
    struct sgxprof_module *module; /* NULL outside all mappings */
    struct sgxprof_frame *frame;   /* NULL without CFI */
    uint64_t offset;               /* in the file */
    uint64_t address;              /* in an open module; for a return address, inside the call */
    uint32_t id;
    enum sgxprof_landmark landmark;
};

/* A stack as the key of its counts. Only `depth` locations are stored, leaf first. */
struct sgxprof_stack {
    uint32_t pid;
    uint16_t event, file; /* the caller's: what took the sample, and the file that was in use */
    uint16_t depth;
    int16_t syscall; /* the application's call being served, or -1 */
    uint8_t phase, trap, cut;
    bool by_trap; /* the trap itself caused the sample, rather than an interrupt or a fault */
    uint32_t locations[SGXPROF_MAX_DEPTH];
};

struct sgxprof_counts {
    uint64_t samples;
    uint64_t request_bytes; /* sum of the lengths passed to read, write, mmap and the like */
    uint64_t host_ns;       /* sum of the time that the host took for these OCALLs */
    /* Where only some events get a stack: how many were read, and the sum of their weights'
     * squares. Both are 0 where every event has its own. */
    uint64_t stacks_read, weight_squares;
};

/* The counts of one stack that stands for `weight` events, each with these bytes and this time. */
static inline struct sgxprof_counts sgxprof_counts_weighted(uint64_t weight, uint64_t request_bytes,
                                                            uint64_t host_ns)
{
    return (struct sgxprof_counts){.samples = weight,
                                   .request_bytes = weight * request_bytes,
                                   .host_ns = weight * host_ns,
                                   .stacks_read = weight > 0,
                                   .weight_squares = weight * weight};
}

struct sgxprof_profile;

/* One process's executable mappings. Later ones hide earlier ones. */
struct sgxprof_space {
    uint32_t pid;
    bool started;
    bool is_held; /* its stacks are read from the process itself, while their thread waits */
    /* The runtimes that were last seen in it: one that generates code, and one that interprets. */
    struct sgxprof_attached {
        const struct sgxprof_module *module;
        uint64_t base;
    } compiler, interpreter;
    /* Optional: is asked for an address that no mapping has, and may add one. 0 or -ENOMEM. */
    int (*discover)(struct sgxprof_space *space, struct sgxprof_profile *profile, uint64_t address);
    struct sgxprof_mapping {
        uint64_t start, size, offset;
        struct sgxprof_module *module;
    } *mappings;
    size_t mapping_count, mapping_capacity;
    /* Direct-mapped: this lookup is made once per frame of every sample. */
    struct sgxprof_cached {
        uint64_t key;
        const struct sgxprof_location *location;
    } *cache;
};

struct sgxprof_profile {
    int64_t profiled_ns; /* see sgxprof_module_open; applies to modules opened from now on */
    bool in_load;        /* set by the caller while a server's load runs */
    /* The caller owns these, and sets them before the first module is added. */
    const struct sgxprof_landmark_name *landmarks;
    size_t landmark_count;
    struct sgxprof_languages *languages; /* It may be NULL. */
    struct sgxprof_table modules;        /* path -> struct sgxprof_module * */
    struct sgxprof_table locations;      /* -> struct sgxprof_location * */
    struct sgxprof_table stacks;         /* struct sgxprof_stack -> struct sgxprof_counts */
};

void sgxprof_profile_init(struct sgxprof_profile *profile);
void sgxprof_profile_deinit(struct sgxprof_profile *profile);

/* These find or add a module or a location. They return NULL when out of memory. The profile owns
 * the result. */
struct sgxprof_module *sgxprof_profile_module(struct sgxprof_profile *profile, const char *path);
/* This one takes a result of paths.h. Each process of a container has its own path to a file, and
 * they all get one module. */
struct sgxprof_module *sgxprof_profile_file(struct sgxprof_profile *profile, const char *path);
const struct sgxprof_location *sgxprof_profile_locate_slowly(struct sgxprof_profile *profile,
                                                             struct sgxprof_space *space,
                                                             uint64_t address, bool is_return);

/* Adds `counts` to those of a stack, after filling in its `pid` and `phase`. */
int sgxprof_profile_count(struct sgxprof_profile *profile, struct sgxprof_space *space,
                          struct sgxprof_stack *stack, struct sgxprof_counts counts,
                          uint32_t *id_ret);

/* A frame that a language has named is like one outside all mappings. */
static inline struct sgxprof_location *
sgxprof_profile_location(const struct sgxprof_profile *profile, uint32_t id)
{
    static struct sgxprof_location named;
    return id & SGXPROF_NAMED
               ? &named
               : *(struct sgxprof_location **)sgxprof_table_value(&profile->locations, id);
}

/* A zeroed space is empty, and so is one that was deinitialised. */
void sgxprof_space_deinit(struct sgxprof_space *space);
int sgxprof_space_map(struct sgxprof_space *space, struct sgxprof_mapping mapping);

#define SGXPROF_CACHE_BITS 14

static inline size_t sgxprof_cache_slot(uint64_t key)
{
    return key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SGXPROF_CACHE_BITS);
}

static inline const struct sgxprof_location *sgxprof_profile_locate(struct sgxprof_profile *profile,
                                                                    struct sgxprof_space *space,
                                                                    uint64_t address,
                                                                    bool is_return)
{
    uint64_t key = address << 1 | is_return;
    const struct sgxprof_cached *cached =
        space->cache ? &space->cache[sgxprof_cache_slot(key)] : NULL;
    if (cached && cached->key == key && cached->location)
        return cached->location;
    return sgxprof_profile_locate_slowly(profile, space, address, is_return);
}
