/* Sends notices to sgxprof. helper.h has the contracts. */
#include "helper.h"

struct board *board;
static int board_is_taken;

static uint64_t yield_ocall(const struct call *call, uint64_t word)
{
    uintptr_t sgx_ocall = *LINKED(uintptr_t *, exit_slot) + links.exit_to_ocall;
    return ocall_from(call, links.yield_ocall, word, sgx_ocall);
}

uint64_t notify(const struct call *call, enum notice notice, uint64_t value)
{
    return yield_ocall(call, notice_word(notice, value));
}

static void take_board(const struct call *call)
{
    while (!__sync_bool_compare_and_swap(&board_is_taken, 0, 1))
        yield_ocall(call, 0);
}

static void release_board(void) { __atomic_store_n(&board_is_taken, 0, __ATOMIC_RELEASE); }

void notify_with_list(const struct call *call, enum notice notice)
{
    take_board(call);
    if (tree_list(board))
        notify(call, notice, 0);
    release_board();
}

void notify_of_refusal(const struct call *call, uint64_t bytes, uint32_t protection, uint32_t flags)
{
    take_board(call);
    board->refused_protection = protection;
    board->refused_flags = flags;
    if (tree_list(board))
        notify(call, NOTICE_REFUSED, bytes);
    release_board();
}

void notify_of_clearing(const struct call *call, const struct listed_mapping *stack)
{
    take_board(call);
    board->mappings[0] = *stack;
    notify(call, NOTICE_CLEARING, 0);
    release_board();
}

bool may_take_stack(void)
{
    if (board->stacks_taken >= __atomic_load_n(&board->stacks_allowed, __ATOMIC_RELAXED))
        return false;
    __atomic_fetch_add(&board->stacks_taken, 1, __ATOMIC_RELAXED);
    return true;
}
