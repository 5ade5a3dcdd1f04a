/* Runs out of a small enclave's memory in the way that its first argument names. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define NAMED __attribute__((noinline, noclone))

static void *volatile kept;
static pthread_barrier_t all_started;

static void require(int condition) {
    if (!condition) {
        fputs("out of memory\n", stderr);
        exit(1);
    }
}

static NAMED void load_table(size_t bytes) {
    char *table = malloc(bytes);
    require(table != NULL);
    memset(table, 1, bytes);
    kept = table;
}

static void *work(void *allocates) {
    if (allocates)
        kept = malloc(100);
    pthread_barrier_wait(&all_started);
    pause();
    return NULL;
}

static NAMED void start_workers(int count, int allocate) {
    pthread_barrier_init(&all_started, NULL, count + 1);
    for (int i = 0; i < count; i++) {
        pthread_t thread;
        require(pthread_create(&thread, NULL, work, allocate ? &all_started : NULL) == 0);
    }
    pthread_barrier_wait(&all_started);
}

static NAMED void make_holes(void) {
    static void *blocks[100];
    for (int i = 0; i < 100; i++) {
        blocks[i] = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(blocks[i] != MAP_FAILED);
    }
    for (int i = 0; i < 100; i += 2)
        munmap(blocks[i], MIB);
}

static NAMED void remember_request(void) {
    char *copy = malloc(256 * KIB);
    require(copy != NULL);
    copy[0] = 1;
    kept = copy;
}

static NAMED void fill_tmpfs(void) {
    static char block[MIB];
    int file = open("/tmp/spool", O_WRONLY | O_CREAT, 0600);
    for (int i = 0; i < 40; i++)
        require(write(file, block, sizeof(block)) > 0);
}

static int run_child(void) {
    if (fork() == 0) {
        load_table(70 * MIB);
        exit(0);
    }
    int status = 0;
    wait(&status);
    return status != 0;
}

/* Asks for far too much, makes do with less, and then fails for a reason of its own. */
static int make_do(size_t bytes) {
    while (!(kept = malloc(bytes)))
        bytes /= 16;
    fputs("bad input\n", stderr);
    return 3;
}

int main(int argc, char **argv) {
    const char *way = argc > 1 ? argv[1] : "";
    size_t number = argc > 2 ? strtoul(argv[2], NULL, 10) : 0;
    if (strcmp(way, "table") == 0) {
        load_table(number * MIB);
    } else if (strcmp(way, "arenas") == 0) {
        start_workers(8, 1);
        for (int i = 0; i < 50; i++)
            load_table(4 * MIB);
    } else if (strcmp(way, "stacks") == 0) {
        start_workers(24, 0);
    } else if (strcmp(way, "holes") == 0) {
        make_holes();
        load_table(32 * MIB);
    } else if (strcmp(way, "leak") == 0) {
        for (size_t i = 0; !number || i < number; i++)
            remember_request();
    } else if (strcmp(way, "tmpfs") == 0) {
        fill_tmpfs();
    } else if (strcmp(way, "child") == 0) {
        return run_child();
    } else if (strcmp(way, "sparse") == 0) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        require(mmap(NULL, number * MIB, PROT_NONE, flags, -1, 0) != MAP_FAILED);
    } else if (strcmp(way, "make-do") == 0) {
        return make_do(number * MIB);
    } else if (strcmp(way, "arenas-and-bug") == 0) {
        start_workers(4, 1);
        return 3;
    }
    return 0;
}
