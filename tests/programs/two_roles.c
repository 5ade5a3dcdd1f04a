/* One thread computes while another makes OCALLs, and the program ends when both are done.
 * usage: two_roles MILLIONS_OF_STEPS WRITES [swapped]
 * The main thread computes, and with "swapped" it writes. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static long steps, writes;
static volatile unsigned long result;

static void *compute(void *unused)
{
    unsigned long state = 1;
    for (long step = 0; step < steps; step++)
        state = (state ^ state >> 29) * 6364136223846793005UL + 1;
    result = state;
    return unused;
}

static void *write_dots(void *unused)
{
    for (long done = 0; done < writes; done++)
        if (write(STDOUT_FILENO, ".", 1) != 1)
            exit(1);
    return unused;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    steps = atol(argv[1]) * 1000000;
    writes = atol(argv[2]);
    pthread_t second;
    if (pthread_create(&second, NULL, argc > 3 ? compute : write_dots, NULL))
        return 1;
    (argc > 3 ? write_dots : compute)(NULL);
    return pthread_join(second, NULL);
}
