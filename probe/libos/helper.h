/* The helper that sgxprof adds to a temporary copy of Gramine's LibOS, to learn who maps memory.
 *
 * It runs inside the debug enclave, in front of the functions with which the LibOS keeps its books
 * of mappings (VMAs). collectors/runtimes/gramine/memory/patched_libos.py puts it there. It has no
 * C library and no relocations, and it never reads or changes the contents of a mapping. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "notices.h"

#pragma GCC visibility push(hidden)

/* This flag marks the VMAs that Gramine has for itself (libos/include/libos_vma.h). */
#define VMA_INTERNAL 0x20000000
/* glibc reserves this much for an arena of malloc, after first trying twice as much. */
#define ARENA_BYTES (64 << 20)

/* patched_libos.py fills this in. */
extern struct links {
    /* These are the distances from this structure to the LibOS's functions and variables. */
    int64_t map_in_range, map_fixed, unmap, pal_allocate, sched_yield, madvise;
    int64_t tree, tree_lock, total, high_water;
    int64_t exit_slot; /* This one leads to the LibOS's pointer to PalProcessExit. */
    int64_t exit_to_ocall; /* This is the distance from that function to the PAL's sgx_ocall. */
    uint64_t yield_ocall;  /* This is the number of the OCALL that carries notices. */
    uint64_t mark;         /* A sched_yield with this as its first argument is for sgxprof. */
} links;

#define LINKED(type, name) ((type)((uintptr_t)&links + links.name))

/* A call that the LibOS has made, as entries.S saves it. */
struct call {
    uint64_t arguments[6];
    uint64_t padding, r15, r14, r13, r12, rbx, rbp, return_address;
    uint64_t further_arguments[3];
};

/* entries.S */
/* Makes an OCALL in such a way that its stack seems to begin at the LibOS's `call`. */
uint64_t ocall_from(const struct call *call, uint64_t number, uint64_t word, uintptr_t sgx_ocall);

/* tree.c. Each of these takes the LibOS's lock on its tree of VMAs. */
/* Copies the VMA that holds an address. Returns false if there is none. */
bool tree_find(uint64_t address, struct listed_mapping *mapping_ret);
/* Replaces the comment of the VMA that begins at an address. */
void tree_set_comment(uint64_t address, const char comment[COMMENT_BYTES]);
/* Lists all VMAs and the LibOS's counts on the board. Returns false if the lock stayed taken. */
bool tree_list(struct board *board);

/* notifying.c */
extern struct board *board; /* This is NULL unless sgxprof is listening. */
uint64_t notify(const struct call *call, enum notice notice, uint64_t value);
/* These do the same with all mappings on the board. Other threads that need the board wait. */
void notify_with_list(const struct call *call, enum notice notice);
void notify_of_refusal(const struct call *call, uint64_t bytes, uint32_t protection, uint32_t flags);
/* Puts only this mapping on the board. */
void notify_of_clearing(const struct call *call, const struct listed_mapping *stack);
/* Returns whether sgxprof has the time for a further stack, and counts that if so. */
bool may_take_stack(void);

/* tags.c. A "tag" is a VMA's comment that names the stack and the request that made it. The LibOS
 * keeps a comment when it splits a VMA, and passes it on to a child process. */
/* Tags a new mapping, and asks for its stack if that is worth the time or `wants_stack`. */
void tags_add(const struct call *call, uint64_t address, uint64_t bytes, uint64_t flags,
              bool wants_stack);
bool is_tag(const char *comment);
/* Returns the number of requests that were tagged so far. */
uint64_t tags_count(void);
/* Returns whether a tag was made after there had been `count` of them. */
bool tag_is_newer(const char *comment, uint64_t count);

/* peaks.c decides when the mappings are worth listing. */
void peaks_note_map(uint64_t address, uint64_t bytes, uint64_t protection, const char *comment);
/* Lists the mappings if they have grown since they were last listed. */
void peaks_list_growth(const struct call *call);
void peaks_before_unmap(const struct call *call, const struct listed_mapping *mapping,
                        uint64_t address, uint64_t bytes);
void peaks_before_exit(const struct call *call);

#pragma GCC visibility pop
