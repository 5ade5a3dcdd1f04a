/* A journal that writes each entry as it comes, so that every entry leaves the enclave.
 * usage: small_writes [ENTRIES] [fixed]    "fixed" buffers the entries. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char pending[1 << 16];
static size_t pending_size;

static void flush_log(int fd)
{
    if (write(fd, pending, pending_size) < 0)
        exit(1);
    pending_size = 0;
}

__attribute__((noinline)) static void append_log(int fd, long order, long cents, int buffered)
{
    char entry[64];
    int size = snprintf(entry, sizeof(entry), "order %ld: %ld\n", order, cents);
    if (!buffered) {
        if (write(fd, entry, size) != size)
            exit(1);
        return;
    }
    if (pending_size + size > sizeof(pending))
        flush_log(fd);
    memcpy(pending + pending_size, entry, size);
    pending_size += size;
}

int main(int argc, char **argv)
{
    long entries = argc > 1 ? atol(argv[1]) : 100000, total = 0;
    int fd = open("journal.log", O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (fd < 0) {
        perror("journal.log");
        return 1;
    }
    for (long order = 0; order < entries; order++) {
        total += order * 37 % 1000;
        append_log(fd, order, order * 37 % 1000, argc > 2);
    }
    flush_log(fd);
    printf("%ld orders, %ld cents\n", entries, total);
    return 0;
}
