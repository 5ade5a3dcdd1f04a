/* Puts signals.c in front of the handlers that a host program installs through the C library. */
#include "interpose.h"

#include <string.h>

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    if (!in_host_program)
        return NEXT(sigaction)(number, action, old);

    struct kernel_sigaction wanted = {0}, before;
    if (action) {
        wanted.handler = action->sa_sigaction;
        wanted.flags = (unsigned)action->sa_flags;
        memcpy(&wanted.mask, &action->sa_mask, sizeof wanted.mask);
    }
    long result = signals_sigaction(number, action ? &wanted : NULL, &before);
    if (result == 0 && old) {
        *old = (struct sigaction){.sa_sigaction = before.handler, .sa_flags = before.flags};
        memcpy(&old->sa_mask, &before.mask, sizeof before.mask);
    }
    return with_errno(result);
}

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
    if (!in_host_program)
        return NEXT(signal)(number, handler);
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, old;
    return sigaction(number, &action, &old) ? SIG_ERR : old.sa_handler;
}
