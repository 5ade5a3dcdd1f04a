/* Does nothing but allocate. Its arguments are the number of allocations, and how many of the
 * blocks it keeps: each new one replaces one of those at random. It prints the seconds that took.
 *
 * Every block begins with a secret, which is put together here so that no file has it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static char secret[16];

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noinline)) void *new_node(unsigned random)
{
    char *node = malloc(16 + random % 64);
    memcpy(node, secret, sizeof(secret));
    return node;
}

__attribute__((noinline)) void *new_text(unsigned random)
{
    char *text = malloc(16 + random % 512);
    memcpy(text, secret, sizeof(secret));
    return text;
}

int main(int argc, char **argv)
{
    unsigned long count = atol(argv[argc - 2]), kept = atol(argv[argc - 1]), random = 1;
    for (size_t i = 0; i < sizeof(secret); i++)
        secret[i] = 'Z' - i;
    void **blocks = calloc(kept, sizeof(*blocks));
    double start_s = now_s();
    for (unsigned long i = 0; i < count; i++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        void **place = &blocks[(random >> 32) * kept >> 32];
        free(*place);
        *place = i % 2 ? new_node(random >> 20) : new_text(random >> 20);
    }
    printf("took %f\n", now_s() - start_s);
}
