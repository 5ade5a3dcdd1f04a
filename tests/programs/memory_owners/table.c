/* Most of its memory is 300 MiB from build_table, or with the argument "threads" their arenas. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 8, RECORD_BYTES = 3072, RECORDS = 102400, NAMES = 20480 };

void *volatile kept;
static pthread_barrier_t all_started;

__attribute__((noinline)) static void build_table(void) {
    for (int i = 0; i < RECORDS; i++)
        kept = memset(malloc(RECORD_BYTES), 1, RECORD_BYTES);
}

__attribute__((noinline)) static void read_names(void) {
    for (int i = 0; i < NAMES; i++)
        kept = memset(malloc(1024), 1, 1024);
}

__attribute__((noinline)) static void use_stack(void) {
    char scratch[300 << 10];
    kept = memset(scratch, 1, sizeof scratch);
    __asm__ volatile("" ::: "memory");
    kept = NULL;
}

static void *work(void *is_deep) {
    if (is_deep)
        use_stack();
    kept = malloc(100);
    pthread_barrier_wait(&all_started);
    pause(); /* glibc clears the stack of a thread that ends. */
    return NULL;
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "threads") == 0) {
        pthread_t thread;
        pthread_barrier_init(&all_started, NULL, THREADS + 1);
        for (int i = 0; i < THREADS; i++)
            if (pthread_create(&thread, NULL, work, i == 3 ? &thread : NULL))
                return 1;
        pthread_barrier_wait(&all_started);
        return 0;
    }
    read_names();
    build_table();
    return 0;
}
