/* The part of the program that a port leaves outside the enclave. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "work.h"

#define MAX_TABLE_MIB 16384
#define MAX_STEPS 1000000000000

static long number_up_to(long highest, const char *name, const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > highest)
        errx(2, "%s must be a number from 1 to %ld, and is '%s'", name, highest, text);
    return number;
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Does all the rounds. It prints their time, which leaves out the enclave's start, and a checksum
 * that does not depend on the steps in a round. */
static void run_rounds(int argc, char **argv, uint64_t (*sensitive_part)(long steps))
{
    if (argc != 4)
        errx(2, "usage: %s STEPS_PER_CALL TOTAL_STEPS TABLE_MIB", argv[0]);
    long steps_per_call = number_up_to(MAX_STEPS, "STEPS_PER_CALL", argv[1]);
    long steps_left = number_up_to(MAX_STEPS, "TOTAL_STEPS", argv[2]);
    size_t table_bytes = number_up_to(MAX_TABLE_MIB, "TABLE_MIB", argv[3]) << 20;
    uint64_t *table = malloc(table_bytes);
    if (!table)
        err(1, "no memory for the table");
    memset(table, 1, table_bytes);

    uint64_t public_state = 0, secret_state = 0;
    long calls = 0;
    double start_s = now_s();
    while (steps_left > 0) {
        long steps = steps_per_call < steps_left ? steps_per_call : steps_left;
        public_state = walk(table, table_bytes / sizeof *table, public_state, steps);
        secret_state = sensitive_part(steps);
        steps_left -= steps;
        calls++;
    }
    printf("%ld calls in %.6f s\n", calls, now_s() - start_s);
    printf("checksum %016" PRIx64 "\n", public_state ^ secret_state);
    free(table);
}
