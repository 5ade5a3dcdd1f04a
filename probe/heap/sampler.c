/* Decides which blocks are sampled, and which of those get a stack. sampler.h has the contracts.
 *
 * A sample costs tens of nanoseconds, and a stack a thousand times as much. Samples therefore give
 * the bytes of each "site", and stacks only divide a site's bytes among its callers. A site is the
 * calls with one return address, stack pointer and power of two of the size. Sites whose hashes
 * collide count as one, which costs some precision and adds no bias. */
#include "sampler.h"

#include <errno.h>
#include <pthread.h>
#include <sys/param.h>
#include <unistd.h>

#include "ask.h"

#define SITE_BITS 11
/* The interval between samples is this part of the heap's peak so far, or the least interval. */
#define SAMPLES_AT_PEAK 1024
#define LEAST_INTERVAL_BYTES (32 << 10)
/* While the peak stands still, the least interval doubles with each so many samples that are freed,
 * up to the size at which a program that does nothing but allocate pays about 1% for them. */
#define FREED_SAMPLES_PER_DOUBLING 1024
#define MOST_DOUBLINGS 3
/* Each time that a site holds this many more samples, its stacks are one more sample apart. */
#define SAMPLES_WITH_STACKS 128
/* Under pressure, a site may have its stacks halved once for each so many that were freed. */
#define FREED_STACKS_PER_HALVING 2
/* A site that is larger than it ever was has them halved no more often than this. */
#define MOST_HALVINGS_IN_GROWTH 2
/* sgxprof hears of the heap's peak whenever that has grown by this part. */
#define PEAK_STEP 32
/* A block that is such a part of the heap, and has this size, always gets its stack. */
#define LARGE_BLOCK_BYTES (4 << 20)

struct site {
    struct stream stacks;
    uint64_t live_bytes, peak_bytes;
    uint64_t freed_stacks;
};

__thread struct sampler_thread sampler_thread __attribute__((tls_model("initial-exec")));
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The lock guards these, and the table of blocks. */
static struct site sites[1 << SITE_BITS];
static uint64_t peak_bytes, reported_peak_bytes;
static uint64_t freed_since_peak;
static uint64_t process_random;

static void seed(void)
{
    process_random ^= ask_now_ns();
    process_random = random_next(&process_random) ^ getpid();
    sampler_thread.random = random_next(&process_random);
}

/* Tells sgxprof where the table is. */
static void introduce(void)
{
    ask(&(struct heap_request){.table = (uint64_t)&blocks_table});
}

static uint32_t site_of(const void *caller, size_t size)
{
    uint64_t key = (uint64_t)caller;
    key = random_next(&key) ^ (uint64_t)__builtin_frame_address(0);
    key = random_next(&key) ^ __builtin_clzll(size | 1);
    return random_next(&key) >> (64 - SITE_BITS);
}

static void forget(struct heap_block *block)
{
    struct site *site = &sites[block->site];
    site->live_bytes -= block->bytes;
    site->freed_stacks += block->stack_bytes > 0;
    freed_since_peak++;
    blocks_remove(block);
}

/* Returns the bytes that a new sample's stack stands for, or 0 if it is to have none. */
static uint64_t choose_stack(struct site *site, uint64_t bytes, uint64_t interval_bytes)
{
    uint64_t heap_bytes = blocks_table.live_bytes + bytes;
    if (heap_bytes > reported_peak_bytes + reported_peak_bytes / PEAK_STEP) {
        reported_peak_bytes = heap_bytes;
        freed_since_peak = 0;
        return bytes;
    }
    if (bytes >= LARGE_BLOCK_BYTES && bytes >= heap_bytes / PEAK_STEP)
        return bytes;

    uint64_t crowding = site->live_bytes / (SAMPLES_WITH_STACKS * interval_bytes);
    uint64_t halvings = site->freed_stacks / FREED_STACKS_PER_HALVING;
    if (site->live_bytes + bytes > site->peak_bytes)
        halvings = MIN(site->live_bytes / (SAMPLES_WITH_STACKS / 8 * interval_bytes),
                       MOST_HALVINGS_IN_GROWTH);
    uint64_t apart_bytes = (1 + crowding) * interval_bytes << MIN(halvings, ask_pressure());
    if (bytes >= apart_bytes || apart_bytes == interval_bytes)
        return bytes;
    /* A site that begins to grow must not wait for the end of a far longer interval. */
    if (site->stacks.interval_bytes > 2 * apart_bytes)
        site->stacks = (struct stream){0};
    return stream_pass(&site->stacks, bytes, apart_bytes, &sampler_thread.random);
}

/* Needs the lock. Returns whether the block became a sample whose stack is wanted. */
static bool sample(uint64_t address, size_t size, uint32_t site_index,
                   struct heap_request *request_ret)
{
    unsigned doublings = MIN(freed_since_peak / FREED_SAMPLES_PER_DOUBLING, MOST_DOUBLINGS);
    uint64_t interval_bytes =
        MAX(peak_bytes / SAMPLES_AT_PEAK, (uint64_t)LEAST_INTERVAL_BYTES << doublings);
    uint64_t bytes =
        stream_pass(&sampler_thread.stream, size, interval_bytes, &sampler_thread.random);
    if (!bytes)
        return false;
    /* An earlier block at this address was freed in a way that the helper does not see. */
    struct heap_block *stale = blocks_find(address);
    if (stale)
        forget(stale);

    struct site *site = &sites[site_index];
    const struct heap_block block = {
        .address = address,
        .bytes = bytes,
        .ticket = random_next(&process_random) | 1,
        .stack_bytes = choose_stack(site, bytes, interval_bytes),
        .site = site_index,
    };
    if (!blocks_add(&block))
        return false;
    site->live_bytes += bytes;
    site->peak_bytes = MAX(site->peak_bytes, site->live_bytes);
    peak_bytes = MAX(peak_bytes, blocks_table.live_bytes);
    *request_ret = (struct heap_request){.table = (uint64_t)&blocks_table,
                                         .ticket = block.ticket,
                                         .site = site_index,
                                         .live_bytes = blocks_table.live_bytes};
    return block.stack_bytes > 0;
}

void sampler_allocated(const void *block, size_t size, const void *caller)
{
    if (!block || sampler_thread.is_busy)
        return;
    int saved_errno = errno;
    struct heap_request request;
    sampler_thread.is_busy = true;
    pthread_mutex_lock(&lock);
    bool is_first = !blocks_table.mark;
    if (is_first) {
        blocks_table.mark = HEAP_MARK;
        seed();
    }
    if (!sampler_thread.random)
        sampler_thread.random = random_next(&process_random);
    bool wants_stack = sample((uint64_t)block, size, site_of(caller, size), &request);
    pthread_mutex_unlock(&lock);
    sampler_thread.is_busy = false;
    if (wants_stack)
        ask(&request);
    else if (is_first)
        introduce();
    errno = saved_errno;
}

/* The thread that forks holds the lock already, while other handlers may free their blocks. */
static __thread bool is_forking __attribute__((tls_model("initial-exec")));

/* Takes the lock, and returns the sample at this address. With NULL, the lock is not held. */
static struct heap_block *lock_sample(const void *block)
{
    if (!blocks_may_have((uint64_t)block))
        return NULL;
    if (is_forking)
        return blocks_find((uint64_t)block);
    if (sampler_thread.is_busy)
        return NULL;
    sampler_thread.is_busy = true;
    pthread_mutex_lock(&lock);
    struct heap_block *found = blocks_find((uint64_t)block);
    if (!found) {
        pthread_mutex_unlock(&lock);
        sampler_thread.is_busy = false;
    }
    return found;
}

static void unlock_sample(void)
{
    if (is_forking)
        return;
    pthread_mutex_unlock(&lock);
    sampler_thread.is_busy = false;
}

uint64_t sampler_ticket_of(const void *block)
{
    const struct heap_block *found = lock_sample(block);
    if (!found)
        return 0;
    uint64_t ticket = found->ticket;
    unlock_sample();
    return ticket;
}

void sampler_freed(const void *block, uint64_t ticket)
{
    struct heap_block *found = lock_sample(block);
    if (!found)
        return;
    if (!ticket || found->ticket == ticket)
        forget(found);
    unlock_sample();
}

void sampler_before_fork(void)
{
    /* A signal's handler may fork while its own thread holds the lock. */
    if (sampler_thread.is_busy)
        return;
    sampler_thread.is_busy = true;
    pthread_mutex_lock(&lock);
    is_forking = true;
}

void sampler_after_fork(void)
{
    if (!is_forking)
        return;
    is_forking = false;
    unlock_sample();
}

void sampler_in_child(void)
{
    int saved_errno = errno;
    seed();
    sampler_after_fork();
    if (blocks_table.mark)
        introduce();
    errno = saved_errno;
}
