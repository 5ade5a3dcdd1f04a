/* The whole program in one piece. Gramine, the shim, runs all of it in the enclave, so its calls
 * are free and its cache misses are encrypted. app.c is the port.
 * usage: port_or_shim STEPS_PER_CALL TOTAL_STEPS TABLE_MIB */
#include "rounds.h"

int main(int argc, char **argv)
{
    run_rounds(argc, argv, walk_secret_table);
    return 0;
}
