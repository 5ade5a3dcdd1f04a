/* Fills a table once, then scans it. Filling it is all first touches; scanning it is free if it
 * fits the EPC, and all reloads if it does not.
 * usage: big_table [MIB] [SCANS] */
#include <stdio.h>
#include <stdlib.h>

#define ROW_BYTES 4096

__attribute__((noinline)) static void fill_table(unsigned char *table, size_t rows)
{
    for (size_t row = 0; row < rows; row++)
        table[row * ROW_BYTES] = row;
}

__attribute__((noinline)) static long scan_table(const volatile unsigned char *table, size_t rows)
{
    long sum = 0;
    for (size_t row = 0; row < rows; row++)
        sum += table[row * ROW_BYTES];
    return sum;
}

int main(int argc, char **argv)
{
    size_t rows = (size_t)(argc > 1 ? atol(argv[1]) : 96) * (1 << 20) / ROW_BYTES;
    long scans = argc > 2 ? atol(argv[2]) : 4, sum = 0;
    unsigned char *table = malloc(rows * ROW_BYTES + 1);
    if (!table) {
        perror("malloc");
        return 1;
    }
    fill_table(table, rows);
    for (long scan = 0; scan < scans; scan++)
        sum += scan_table(table, rows);
    printf("%zu rows, sum %ld\n", rows, sum);
    return 0;
}
