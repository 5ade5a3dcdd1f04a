/* Stands in front of the LibOS's functions that add and remove VMAs. Each hook passes its call on
 * unchanged, and returns that function's result. */
#include <errno.h>
#include <sys/mman.h>

#include "helper.h"

/* This many refusals are reported even if sgxprof is busy. malloc may be refused an arena at each
 * call, so requests that look like that have a count of their own. */
#define FREE_REFUSALS 64

typedef int64_t function(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                         uint64_t, uint64_t);

static bool has_started;
static uint64_t refusals, arena_refusals;
/* The next mapping may be a second attempt, which sgxprof recognises by its stack. */
static bool follows_refusal;

static int64_t pass_on(const struct call *call, function *original)
{
    const uint64_t *first = call->arguments, *further = call->further_arguments;
    return original(first[0], first[1], first[2], first[3], first[4], first[5], further[0],
                    further[1], further[2]);
}

/* The LibOS's first request is for itself, and may lie anywhere. The helper stays out unless that
 * mapping is in the tree as tree.c expects it. */
static void start(const struct call *call, uint64_t address, uint64_t bytes, const char *comment)
{
    struct listed_mapping mapping;
    has_started = true;
    if (!comment || !tree_find(address, &mapping) || mapping.begin != address ||
        mapping.end != address + bytes || mapping.file || !(mapping.flags & VMA_INTERNAL) ||
        mapping.comment[0] != comment[0] || mapping.comment[1] != comment[1])
        return;
    board = (struct board *)notify(call, NOTICE_START, 0);
    if (board) {
        board->bottom = call->arguments[0];
        board->top = call->arguments[1];
    }
}

static void note_refusal(const struct call *call, uint64_t bytes, uint32_t protection,
                         uint32_t flags)
{
    bool is_like_arena =
        protection == PROT_NONE && (bytes == ARENA_BYTES || bytes == 2 * ARENA_BYTES);
    if (is_like_arena ? arena_refusals++ >= FREE_REFUSALS
                      : refusals++ >= FREE_REFUSALS && !may_take_stack())
        return;
    notify_of_refusal(call, bytes, protection, flags);
    follows_refusal = true;
}

/* Gramine has a comment for each mapping of its own, and for the program's first stack and brk. */
static void note_mapping(const struct call *call, uint64_t address, uint64_t bytes, uint32_t flags,
                         const char *comment)
{
    bool may_be_retry = follows_refusal;
    if (may_be_retry)
        follows_refusal = false;
    if (!comment)
        tags_add(call, address, bytes, flags, may_be_retry);
    else if (may_be_retry)
        notify(call, NOTICE_MAPPED, 0);
    peaks_list_growth(call);
}

/* This is bkeep_mmap_any_in_range(bottom, top, length, prot, flags, file, offset, comment, ret). */
int64_t on_map_in_range(const struct call *call)
{
    uint64_t bytes = call->arguments[2];
    uint32_t protection = call->arguments[3], flags = call->arguments[4];
    const char *comment = (const char *)call->further_arguments[1];
    const uint64_t *address_ret = (const uint64_t *)call->further_arguments[2];
    int result = pass_on(call, LINKED(function *, map_in_range));
    if (!has_started && !result)
        start(call, *address_ret, bytes, comment);
    if (!board)
        return result;
    /* The LibOS tries narrower ranges first, for an address hint and for ASLR. */
    bool is_last_try = call->arguments[0] == board->bottom && call->arguments[1] == board->top;
    if (result == -ENOMEM && is_last_try)
        note_refusal(call, bytes, protection, flags);
    if (!result) {
        peaks_note_map(*address_ret, bytes, protection, comment);
        note_mapping(call, *address_ret, bytes, flags, comment);
    }
    return result;
}

/* This is bkeep_mmap_fixed(address, length, prot, flags, file, offset, comment). A mapping that is
 * put into a reservation stays with the stack that reserved the addresses. */
int64_t on_map_fixed(const struct call *call)
{
    uint64_t address = call->arguments[0], bytes = call->arguments[1];
    const char *comment = (const char *)call->further_arguments[0];
    struct listed_mapping replaced;
    bool inherits = board && !comment && tree_find(address, &replaced) && is_tag(replaced.comment);
    int result = pass_on(call, LINKED(function *, map_fixed));
    if (!board || result)
        return result;
    peaks_note_map(address, bytes, PROT_READ, NULL);
    if (inherits)
        tree_set_comment(address, replaced.comment);
    else
        note_mapping(call, address, bytes, call->arguments[3], comment);
    return result;
}

/* This is bkeep_munmap(address, length, is_internal, ret). It leaves a temporary VMA in the place,
 * through which the tag reaches a mapping that replaces this one. */
int64_t on_unmap(const struct call *call)
{
    uint64_t address = call->arguments[0];
    struct listed_mapping mapping;
    bool is_mapped = board && tree_find(address, &mapping);
    if (is_mapped)
        peaks_before_unmap(call, &mapping, address, call->arguments[1]);
    int result = pass_on(call, LINKED(function *, unmap));
    if (is_mapped && !result && is_tag(mapping.comment))
        tree_set_comment(address, mapping.comment);
    return result;
}

/* This is pal_mem_bkeep_alloc(size, ret), through which the PAL gets memory. */
int64_t on_pal_allocate(const struct call *call)
{
    int result = pass_on(call, LINKED(function *, pal_allocate));
    if (board && result == -ENOMEM)
        note_refusal(call, call->arguments[0], PROT_READ, VMA_INTERNAL);
    return result;
}

int64_t on_sched_yield(const struct call *call)
{
    if (!board || call->arguments[0] != links.mark)
        return pass_on(call, LINKED(function *, sched_yield));
    notify(call, NOTICE_MARKED, call->arguments[1]);
    return 0;
}

/* This is madvise(address, length, advice), with which glibc clears the stack of a thread that
 * ends. Its range begins with the stack's guard, which is a mapping of its own. */
int64_t on_madvise(const struct call *call)
{
    uint64_t last_address = call->arguments[0] + call->arguments[1] - 1;
    struct listed_mapping mapping;
    if (board && (int)call->arguments[2] == MADV_DONTNEED && tree_find(last_address, &mapping) &&
        mapping.flags & MAP_STACK)
        notify_of_clearing(call, &mapping);
    return pass_on(call, LINKED(function *, madvise));
}

/* This is PalProcessExit(status). */
int64_t on_process_exit(const struct call *call)
{
    if (board) {
        peaks_before_exit(call);
        notify(call, NOTICE_EXIT, call->arguments[0] & 0xff);
    }
    return pass_on(call, *LINKED(function **, exit_slot));
}
