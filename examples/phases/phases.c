/* Phases: load_index (small reads, once), warm_cache (CPU), then steady requests. Every 2,000th
 * request stalls in checkpoint (4,000 small writes), and every 5,000th waits 100 ms in renew_lease.
 * usage: phases [read_ahead|one_write]    They cure load_index and checkpoint. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#define NI __attribute__((noinline))
static volatile unsigned long sink;
static int reads_ahead, writes_once;
static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
static inline __attribute__((always_inline)) void burn(long n)
{
    unsigned long h = sink;
    for (long i = 0; i < n; i++)
        h = (h ^ h >> 13) * 6364136223846793005ul + i;
    sink = h;
}
NI void load_index(void)
{
    static char records[2048][32];
    int fd = open("out/index.bin", O_RDONLY);
    ssize_t length;
    while ((length = read(fd, records, reads_ahead ? sizeof records : sizeof *records)) > 0)
        for (size_t i = 0; i < length / sizeof *records; i++)
            sink += records[i][0];
    close(fd);
}
NI void warm_cache(void) { burn(100000000); }
NI void checkpoint(int fd)
{
    lseek(fd, 0, SEEK_SET);
    static long entries[4000];
    for (long i = 0; i < 4000; i++) {
        entries[i] = i;
        if (!writes_once && write(fd, &entries[i], 8) != 8)
            abort();
    }
    if (writes_once && write(fd, entries, sizeof entries) != sizeof entries)
        abort();
}
NI void renew_lease(void)
{
    usleep(100000);
    sink++;
}
NI void serve_request(int i, int fd)
{
    burn(20000);
    if (i % 2000 == 0)
        checkpoint(fd);
    if (i % 5000 == 0)
        renew_lease();
}
int main(int argc, char **argv)
{
    reads_ahead = argc > 1 && !strcmp(argv[1], "read_ahead");
    writes_once = argc > 1 && !strcmp(argv[1], "one_write");
    double t0 = now();
    load_index();
    double t1 = now();
    warm_cache();
    double t2 = now(), worst = 0;
    int fd = open("out/checkpoint.bin", O_WRONLY | O_CREAT, 0644);
    for (int i = 1; i <= 10000; i++) {
        double a = now();
        serve_request(i, fd);
        if (now() - a > worst)
            worst = now() - a;
    }
    fprintf(stderr, "load %.2f s, warm %.2f s, steady %.2f s, worst request %.0f ms\n", t1 - t0,
            t2 - t1, now() - t2, worst * 1e3);
}
