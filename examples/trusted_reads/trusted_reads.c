/* Looks up small records in a trusted file. Gramine hashes 16 KiB for each read, however small.
 * usage: trusted_reads [LOOKUPS] [fixed]    "fixed" reads the file once. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define RECORD_BYTES 64
#define RECORDS 4096

static unsigned char cache[RECORDS][RECORD_BYTES];

__attribute__((noinline)) static int lookup_record(int fd, long number)
{
    unsigned char record[RECORD_BYTES];
    if (pread(fd, record, sizeof(record), number * RECORD_BYTES) != sizeof(record))
        exit(1);
    return record[0];
}

int main(int argc, char **argv)
{
    long lookups = argc > 1 ? atol(argv[1]) : 10000, sum = 0;
    int fd = open("records.dat", O_RDONLY);
    if (fd < 0 || (argc > 2 && read(fd, cache, sizeof(cache)) != sizeof(cache))) {
        perror("records.dat");
        return 1;
    }
    for (long i = 0; i < lookups; i++)
        sum += argc > 2 ? cache[i * 31 % RECORDS][0] : lookup_record(fd, i * 31 % RECORDS);
    printf("%ld lookups, sum %ld\n", lookups, sum);
    return 0;
}
