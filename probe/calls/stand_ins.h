/* Stand-ins for the entries of a table of OCALLs, as the edger8r of Intel's SDK generates it.
 *
 * An entry is told nothing but its arguments, so each stand-in needs code of its own. All that this
 * code does is to pass its number on. */
#pragma once

#include "calls.h"

/* A bridge is the generated function through which the runtime calls one of the user's OCALLs. */
typedef int bridge(void *arguments);
struct table {
    size_t count;
    bridge *entries[];
};

/* A probe defines this once, with the function `int serve(void *arguments, uint32_t number)` that
 * its stand-ins lead to. Only they call that function, so it must have the attribute `used`. */
#define DEFINE_STAND_INS(serve) DEFINE_STAND_INS_(serve, MOST_CALLS)
#define DEFINE_STAND_INS_(serve, count)                                                            \
    __asm__(".text; .balign 16; .hidden stand_ins; stand_ins: .set call, 0;"                       \
            ".rept " TEXT_OF(count) "; endbr64; mov $call, %esi; jmp " #serve "; .balign 16;"      \
                                    ".set call, call + 1; .endr")
#define TEXT_OF(value) #value
#define STAND_IN_BYTES 16

extern const char stand_ins[] __attribute__((visibility("hidden")));

/* `number` must be below MOST_CALLS. */
static inline bridge *numbered_stand_in(size_t number)
{
    return (bridge *)(stand_ins + STAND_IN_BYTES * number);
}
