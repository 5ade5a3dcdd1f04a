/* Holds known amounts of malloc's memory in named functions. Its last argument chooses the case.
 * Every block is filled with a secret, which is put together here so that no file has it. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)
#define NAMED __attribute__((noipa))

/* Returns the last block of a list, in which each begins with the address of the one before. */
static inline __attribute__((always_inline)) void *list_of(size_t bytes, size_t block_bytes)
{
    char *last = NULL;
    for (size_t i = 0; i < bytes / block_bytes; i++) {
        char *block = malloc(block_bytes);
        if (!block)
            exit(1);
        memcpy(block, &last, sizeof(last));
        for (size_t at = 0; at < 16; at++)
            block[sizeof(last) + at] = 'Z' - at;
        last = block;
    }
    return last;
}

static void free_list(void *last)
{
    for (void *before; last; last = before) {
        memcpy(&before, last, sizeof(before));
        free(last);
    }
}

NAMED void *small_blocks(void) { return list_of(24 * MIB, 200); }
NAMED void *large_block(void) { return list_of(16 * MIB, 16 * MIB); }
NAMED void *in_thread(void *bytes) { return list_of((size_t)bytes, 1000); }
NAMED void *freed_early(void) { return list_of(8 * MIB, 500); }
NAMED void *in_child(void) { return list_of(8 * MIB, 300); }
NAMED void *leaks(void) { return list_of(1024 * MIB, 4000); }

int main(int argc, char **argv)
{
    const char *chosen = argv[argc - 1];
    if (!strcmp(chosen, "leak"))
        leaks();
    free_list(freed_early());
    void *small = small_blocks();
    if (!strcmp(chosen, "children")) {
        if (!fork())
            _exit(!in_child());
        if (!fork())
            _exit(execl(argv[0], argv[0], "owners", NULL));
        while (wait(NULL) > 0)
            ;
        return 0;
    }
    pthread_t thread;
    void *large = large_block(), *others;
    pthread_create(&thread, NULL, in_thread, (void *)(8l * MIB));
    pthread_join(thread, &others);
    free_list(small);
    free_list(others);
    free_list(large);
    return 0;
}
