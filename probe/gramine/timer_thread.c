/* Keeps the program's timers going although stacks delay the thread that serves them.
 *
 * The LibOS serves alarm() and setitimer() from one thread, `libos_async_worker`. Each turn of its
 * loop reads the clock to fire the timers that have expired, and reads it again to see how long it
 * may wait for the others. A timer that expires between the two readings is in neither group, so
 * the thread waits without a limit, and the timer never fires. Alone that gap is microseconds.
 * Waiting for a stack, or for the core on which sgxprof reads another thread's, makes it longer.
 *
 * So such a wait is given a limit. The next turn fires what was missed, and may then wait for good.
 */
#include "probe.h"

#define NO_LIMIT UINT64_MAX
/* A missed timer is this late at most. A busy thread is woken sooner, and makes no further turn. */
#define LIMIT_US 1000

bool timer_thread_is(const struct thread *thread)
{
    return LOAD(thread->slot->timer_tid) == (uint64_t)thread->tid;
}

long timer_thread_wait(struct thread *thread, long (*poll)(void *), void *arguments)
{
    bool needs_limit = !thread->has_looked_again &&
                       FIELD(uint64_t, arguments, setup.poll_timeout) == NO_LIMIT;
    if (needs_limit) {
        const uint64_t limit_us = LIMIT_US;
        memcpy((uint8_t *)arguments + setup.poll_timeout, &limit_us, sizeof(limit_us));
    }
    long ready = poll(arguments);
    thread->has_looked_again = needs_limit && ready == 0;
    return ready;
}
