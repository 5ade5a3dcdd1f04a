/* Maps and unmaps far more memory than an enclave holds, while it keeps little at a time. Then it
 * maps one block that is larger than all of that, and prints the bytes of its mappings, which are
 * now at their peak. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define THREADS 4
#define ROUNDS 500
#define MIB (1ul << 20)

static char *map(void *address, size_t size, int flags)
{
    flags |= MAP_PRIVATE | MAP_ANONYMOUS;
    char *mapped = mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapped == MAP_FAILED)
        exit(1);
    return mapped;
}

/* Cuts a mapping in its middle and at both ends, and replaces and protects parts of it. */
static void map_in_pieces(size_t piece)
{
    char *block = map(NULL, 8 * piece, 0);
    mprotect(block + 5 * piece, piece, PROT_READ);
    map(block + 4 * piece, 2 * piece, MAP_FIXED);
    munmap(block + 2 * piece, piece);
    munmap(block, piece);
    munmap(block + 7 * piece, piece);
    munmap(block + piece, piece);
    munmap(block + 3 * piece, 4 * piece);
}

static void *churn(void *number)
{
    unsigned seed = (size_t)number;
    for (int round = 0; round < ROUNDS; round++) {
        char *volatile block = malloc(rand_r(&seed) % (8 * MIB));
        free(block);
        map_in_pieces(MIB / 16);
    }
    return NULL;
}

static size_t mapped_bytes(void)
{
    size_t total = 0, start, end;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fscanf(maps, "%zx-%zx%*[^\n]", &start, &end) == 2)
        total += end - start;
    fclose(maps);
    return total;
}

int main(void)
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, churn, (void *)i);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    map(NULL, 320 * MIB, 0);
    printf("%zu\n", mapped_bytes());
    return 0;
}
