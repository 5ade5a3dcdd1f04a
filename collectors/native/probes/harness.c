/* usage: probes ROUNDS WINDOW_MS [KERNEL:PARAMETER]...
 *
 * Prints `KERNEL:PARAMETER SECONDS_PER_OPERATION` for each round. */
#include "harness.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void sgxprof_require(bool condition, const char *what)
{
    if (!condition) {
        printf("failed: %s (%s)\n", what, strerror(errno));
        exit(1);
    }
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Reading the clock can be an OCALL, so it is read only at the two ends of a round. */
static double time_batches(const struct sgxprof_kernel *kernel, void *state, long batches,
                           long *operations_ret)
{
    *operations_ret = 0;
    double start = now_s();
    while (batches--)
        *operations_ret += kernel->run(state);
    return now_s() - start;
}

static void measure(const struct sgxprof_kernel *kernel, const char *label, long parameter,
                    int rounds, double window_s)
{
    void *state = kernel->prepare(parameter);
    long batches = 1, operations;
    while (!kernel->once && time_batches(kernel, state, batches, &operations) < window_s / 2)
        batches *= 2;
    while (rounds--) {
        double seconds = time_batches(kernel, state, batches, &operations);
        printf("%s %.6e\n", label, seconds / operations);
    }
    fflush(stdout);
    if (kernel->clean_up)
        kernel->clean_up(state);
}

int main(int argc, char **argv)
{
    for (int i = 3; i < argc; i++) {
        size_t length = strcspn(argv[i], ":");
        const struct sgxprof_kernel *kernel = sgxprof_kernels;
        while (kernel->name && (strncmp(kernel->name, argv[i], length) || kernel->name[length]))
            kernel++;
        sgxprof_require(kernel->name, argv[i]);
        long parameter = argv[i][length] ? atol(argv[i] + length + 1) : 0;
        measure(kernel, argv[i], parameter, atoi(argv[1]), atof(argv[2]) / 1e3);
    }
    return 0;
}
