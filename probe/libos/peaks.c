/* Decides when the mappings are worth listing. helper.h has the contracts.
 *
 * The peak is listed at the last moment at which the process is at it, since its pages have been
 * used by then. Memory that is given back at once makes no peak. That is the excess of a
 * reservation that has to be aligned, such as the 128 MiB with which malloc begins an arena of 64,
 * and the buffer for a fork, for which Gramine takes whatever room there is. */
#include <sys/mman.h>
#include <sys/param.h>

#include "helper.h"

/* A level within this part of the peak counts as the peak. */
#define PEAK_PARTS 200
/* A process that is killed cannot list its peak, so growth is listed in steps of this part. */
#define GROWTH_PARTS 100
#define LEAST_GROWTH_BYTES (256 << 10)
/* Before a mapping of this part of the peak goes, sgxprof has a last look at its use. */
#define SURVEY_PARTS 20
#define RESERVATIONS 8
#define NEW_ARENAS 64

static uint64_t listed_peak_bytes, listed_growth_bytes, fork_buffer_bytes;
static uint64_t tags_at_peak, surveys_left;
static bool has_stale_growth;
/* These are the latest mappings that allow no access. */
static struct {
    uint64_t begin, end;
} reservations[RESERVATIONS];
static unsigned reservation_count;
/* These are the addresses of reservations that malloc may still be trimming to an arena, or 0. */
static uint64_t new_arenas[NEW_ARENAS];
static unsigned new_arena_count;

static bool is_fork_buffer(const char *comment)
{
    const char *name = "cpstore";
    for (; comment && *name && *comment == *name; comment++)
        name++;
    return !*name;
}

static uint64_t level(void)
{
    return __atomic_load_n(LINKED(uint64_t *, total), __ATOMIC_RELAXED) - fork_buffer_bytes;
}

/* Gramine keeps a VMA of its own in the place of memory that it is still unmapping. */
static bool is_being_unmapped(uint64_t begin, uint64_t end)
{
    struct listed_mapping piece;
    return begin < end && tree_find(begin, &piece) && piece.begin == begin && piece.end == end &&
           piece.flags & VMA_INTERNAL;
}

/* Returns what is still mapped on both sides of the arena that a reservation will become. */
static uint64_t excess_of_new_arena(uint64_t begin)
{
    uint64_t end = begin + 2 * ARENA_BYTES;
    uint64_t arena_begin = roundup(begin, ARENA_BYTES), arena_end = arena_begin + ARENA_BYTES;
    struct listed_mapping arena;
    if (!tree_find(arena_begin, &arena) || arena.protection != PROT_NONE ||
        (arena.begin != begin && arena.begin != arena_begin) ||
        (arena.end != end && arena.end != arena_end))
        return 0;
    uint64_t bytes = arena.end - arena.begin - ARENA_BYTES;
    if (is_being_unmapped(begin, arena_begin))
        bytes += arena_begin - begin;
    if (is_being_unmapped(arena_end, end))
        bytes += end - arena_end;
    return bytes;
}

/* Returns the level without the excess of the arenas that other threads are making. */
static uint64_t lasting_level(void)
{
    uint64_t before = level(), excess = 0;
    for (size_t i = 0; i < NEW_ARENAS; i++) {
        uint64_t begin = __atomic_load_n(&new_arenas[i], __ATOMIC_RELAXED);
        uint64_t bytes = begin ? excess_of_new_arena(begin) : 0;
        if (begin && !bytes)
            __sync_bool_compare_and_swap(&new_arenas[i], begin, 0);
        excess += bytes;
    }
    /* Those threads have gone on meanwhile, and a level that is too high would hide the peak. */
    uint64_t after = level();
    uint64_t bytes = MIN(before, after);
    return bytes - MIN(excess, bytes);
}

static uint64_t peak_floor(void) { return board->peak_bytes - board->peak_bytes / PEAK_PARTS; }

static void note_lasting_level(uint64_t bytes)
{
    if (bytes > board->recent_bytes)
        board->recent_bytes = bytes;
    if (bytes > board->peak_bytes)
        board->peak_bytes = bytes;
}

static void list_peak(const struct call *call, uint64_t bytes)
{
    listed_peak_bytes = bytes;
    listed_growth_bytes = 0;
    tags_at_peak = tags_count();
    surveys_left = SURVEY_PARTS;
    board->may_repeat = false;
    notify_with_list(call, NOTICE_PEAK);
}

void peaks_note_map(uint64_t address, uint64_t bytes, uint64_t protection, const char *comment)
{
    if (is_fork_buffer(comment))
        __atomic_fetch_add(&fork_buffer_bytes, bytes, __ATOMIC_RELAXED);
    if (protection == PROT_NONE) {
        unsigned index = __atomic_fetch_add(&reservation_count, 1, __ATOMIC_RELAXED) % RESERVATIONS;
        reservations[index].begin = address;
        reservations[index].end = address + bytes;
    }
    if (protection == PROT_NONE && bytes == 2 * ARENA_BYTES) {
        unsigned index = __atomic_fetch_add(&new_arena_count, 1, __ATOMIC_RELAXED) % NEW_ARENAS;
        __atomic_store_n(&new_arenas[index], address, __ATOMIC_RELAXED);
    }
    board->level_bytes = level();
}

void peaks_list_growth(const struct call *call)
{
    uint64_t bytes = level();
    uint64_t listed = MAX(listed_growth_bytes, listed_peak_bytes);
    if (!has_stale_growth && bytes < listed + listed / GROWTH_PARTS + LEAST_GROWTH_BYTES)
        return;
    has_stale_growth = false;
    listed_growth_bytes = bytes;
    notify_with_list(call, NOTICE_GROWN);
}

/* malloc also gives back a whole arena at once, if that turns out not to be aligned. */
static bool is_excess(const struct listed_mapping *mapping, uint64_t address, uint64_t bytes)
{
    bool is_part = bytes < mapping->end - mapping->begin;
    bool is_unaligned_arena = bytes == ARENA_BYTES && address % ARENA_BYTES;
    if (mapping->protection != PROT_NONE || !(is_part || is_unaligned_arena))
        return false;
    for (size_t i = 0; i < RESERVATIONS; i++)
        if (address >= reservations[i].begin && address + bytes <= reservations[i].end)
            return true;
    return false;
}

static bool is_above_listed_peak(uint64_t bytes)
{
    return bytes > listed_peak_bytes + listed_peak_bytes / PEAK_PARTS;
}

static void list_if_needed(const struct call *call, const struct listed_mapping *mapping,
                           uint64_t bytes, uint64_t now)
{
    /* Another thread may have left the peak unnoticed. The highest level since then stands in. */
    bool ends_below_peak = now - bytes < peak_floor();
    bool may_repeat = board->may_repeat && now >= peak_floor();
    if (ends_below_peak && (is_above_listed_peak(now) || may_repeat)) {
        list_peak(call, now);
    } else if (surveys_left && bytes >= board->peak_bytes / SURVEY_PARTS &&
               is_tag(mapping->comment) && !tag_is_newer(mapping->comment, tags_at_peak)) {
        surveys_left--;
        notify_with_list(call, NOTICE_SURVEY);
    }
}

void peaks_before_unmap(const struct call *call, const struct listed_mapping *mapping,
                        uint64_t address, uint64_t bytes)
{
    if (is_fork_buffer(mapping->comment)) {
        __atomic_fetch_sub(&fork_buffer_bytes, MIN(bytes, fork_buffer_bytes), __ATOMIC_RELAXED);
        return;
    }
    if (is_excess(mapping, address, bytes)) {
        /* What was listed with the excess is out of date, and peaks_list_growth replaces it. */
        has_stale_growth |= listed_growth_bytes > level() - bytes + LEAST_GROWTH_BYTES;
    } else {
        /* A reservation that goes as a whole was not malloc's, and counts in full. */
        for (size_t i = 0; bytes >= 2 * ARENA_BYTES && i < NEW_ARENAS; i++)
            __sync_bool_compare_and_swap(&new_arenas[i], address, 0);
        uint64_t now = lasting_level();
        /* The LibOS maps and unmaps small buffers of its own even while it removes an excess. */
        if (!(mapping->flags & VMA_INTERNAL) || bytes >= now / SURVEY_PARTS)
            note_lasting_level(now);
        list_if_needed(call, mapping, bytes, now);
    }
    board->level_bytes = level() - bytes;
}

void peaks_before_exit(const struct call *call)
{
    uint64_t now = lasting_level();
    note_lasting_level(now);
    if (now >= peak_floor() || now > listed_peak_bytes)
        list_peak(call, now);
    else
        notify_with_list(call, NOTICE_SURVEY);
}
