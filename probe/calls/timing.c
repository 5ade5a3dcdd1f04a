/* Counts and times the calls of one thread, which may be made within each other. */
#include "calls.h"

/* Notes that the thread is now in another place, and returns the time. */
static uint64_t move_to(struct call_slot *slot, uint64_t place)
{
    uint64_t time_ns = now_ns();
    if (slot->place == PLACE_INSIDE)
        slot->inside_ns += time_ns - slot->since_ns;
    slot->since_ns = time_ns;
    STORE(slot->place, place);
    return time_ns;
}

struct visit timing_begin(struct call_slot *slot, uint32_t call, enum thread_place place)
{
    struct visit visit = {.outer_place = slot->place, .outer_inner_ns = this_thread.inner_ns};
    slot->calls[call].count++;
    this_thread.inner_ns = 0;
    visit.start_ns = move_to(slot, place);
    return visit;
}

/* A call's stack is taken as it ends, when an OCALL's enclave is still waiting for it. */
void timing_end(struct call_slot *slot, uint32_t call, const struct visit *visit)
{
    uint64_t end_ns = move_to(slot, visit->outer_place);
    uint64_t self_ns = end_ns - visit->start_ns - this_thread.inner_ns;
    slot->calls[call].self_ns += self_ns;
    slot->bins[call][bin_of(self_ns)]++;
    this_thread.inner_ns = visit->outer_inner_ns + end_ns - visit->start_ns;
    /* The slot is the parent's if this process was forked within the call. */
    if (!shared->takes_stacks || slot != this_thread.slot)
        return;
    uint64_t weight = threads_stack_weight(slot, call, end_ns, self_ns);
    if (weight) {
        move_to(slot, PLACE_OUTSIDE);
        threads_ask_for_stack(slot, call, weight, self_ns);
        move_to(slot, visit->outer_place);
    }
}

void timing_cancel(struct call_slot *slot, uint32_t call, const struct visit *visit)
{
    slot->calls[call].count--;
    this_thread.inner_ns = visit->outer_inner_ns;
    move_to(slot, visit->outer_place);
}

struct ecall_site timing_enter_from(struct call_slot *slot, const uint64_t *frame)
{
    struct ecall_site outer = slot->site;
    slot->site = (struct ecall_site){
        .registers = {.rip = frame[1], .rsp = (uint64_t)(frame + 2), .rbp = frame[0]},
        .serial = ++this_thread.ecalls,
    };
    return outer;
}
