/* The probe's delays, without a loader.
 * usage: probe_delays spend NANOSECONDS    prints the events, the counted time and the time passed
 *        probe_delays match CHOSEN NAME... prints for each name whether it is the chosen file */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "gramine/probe.h"

struct probe_setup setup;

int main(int argc, char **argv)
{
    if (argc == 3 && !strcmp(argv[1], "spend")) {
        static struct probe_slot slot;
        setup.delay_ns = strtoull(argv[2], NULL, 10);
        uint64_t start_ns = now_ns();
        delays_begin(&slot);
        delays_end(&slot);
        printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", slot.delayed, slot.delay_ns,
               now_ns() - start_ns);
        return 0;
    }
    snprintf(setup.delayed_file, sizeof(setup.delayed_file), "%s", argc > 2 ? argv[2] : "");
    for (int i = 3; i < argc; i++)
        printf("%d", delays_cover_file(argv[i]));
    return 0;
}
