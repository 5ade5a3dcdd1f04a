/* Settings, read from the environment. docs/emulator.md describes them. */
#include <stdio.h>
#include <stdlib.h>

#include "softsgx.h"

#define SECOND 1000000000

struct knobs knobs;

static uint64_t number(const char *name, uint64_t fallback, uint64_t max)
{
    const char *text = getenv(name);
    if (!text || !*text)
        return fallback;

    uint64_t value = 0;
    for (; *text >= '0' && *text <= '9' && value <= max; text++)
        value = value * 10 + (*text - '0');
    if (*text || value > max) {
        char message[128];
        snprintf(message, sizeof message, "%s must be an integer from 0 to %lu", name, max);
        fatal(message);
    }
    return value;
}

void knobs_init(void)
{
    const char *ledger = getenv("SOFTSGX_LEDGER");
    knobs = (struct knobs){
        .round_trip_ns = number("SOFTSGX_ROUND_TRIP_NS", 0, SECOND),
        .aex_ns = number("SOFTSGX_AEX_NS", 0, SECOND),
        .trap_ns = number("SOFTSGX_TRAP_NS", 0, SECOND),
        .page_add_ns = number("SOFTSGX_PAGE_ADD_NS", 0, SECOND),
        .page_remove_ns = number("SOFTSGX_PAGE_REMOVE_NS", 0, SECOND),
        .epc_fault_ns = number("SOFTSGX_EPC_FAULT_NS", 0, SECOND),
        .word_read_ns = number("SOFTSGX_WORD_READ_NS", 0, SECOND),
        .timer_hz = number("SOFTSGX_TIMER_HZ", 250, 1000),
        .epc_mib = number("SOFTSGX_EPC_MIB", 0, 1 << 20),
        .first_touch = number("SOFTSGX_FIRST_TOUCH", 0, 1),
        .trap_cpuid = number("SOFTSGX_TRAP_CPUID", 1, 1),
        .trap_rdtsc = number("SOFTSGX_TRAP_RDTSC", 0, 1),
        .ssbd = number("SOFTSGX_SSBD", 1, 1),
        .vdso = number("SOFTSGX_VDSO", 1, 1),
        .edmm = number("SOFTSGX_EDMM", 1, 1),
        .ledger = ledger && *ledger ? ledger : NULL,
    };
}
