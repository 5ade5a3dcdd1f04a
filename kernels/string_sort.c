/* Sorts strings of many lengths that lie end to end in one buffer, so most of the work is memmove.
 * The parameter is the number of bytes. The result must equal that of the C library's qsort. */
#include <stdlib.h>
#include <string.h>

#include "state.h"

#define SHORTEST_BYTES 4
#define LONGEST_BYTES 80
#define MOST_BYTES (1 << 20) /* the work grows with the square of the size */

struct strings {
    size_t size, count;
    char *unsorted, *sorted, *expected; /* each has `size` bytes of strings that end in a zero */
    size_t *starts;                     /* of the strings in `sorted`, and then of its free room */
};

static int compare_strings(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static void sort_with_qsort(struct strings *strings)
{
    char **pointers = sgxprof_allocate(strings->count, sizeof(*pointers));
    char *next = strings->unsorted;
    for (size_t i = 0; i < strings->count; i++) {
        pointers[i] = next;
        next += strlen(next) + 1;
    }
    qsort(pointers, strings->count, sizeof(*pointers), compare_strings);
    next = strings->expected;
    for (size_t i = 0; i < strings->count; i++) {
        size_t length = strlen(pointers[i]) + 1;
        memcpy(next, pointers[i], length);
        next += length;
    }
    free(pointers);
}

static void *prepare_strings(long size)
{
    sgxprof_require(size > 0 && size <= MOST_BYTES, "the strings have from 1 byte to 1 MiB");
    struct strings *strings = sgxprof_allocate(1, sizeof(*strings));
    strings->size = size;
    strings->unsorted = sgxprof_allocate(size, 1);
    strings->sorted = sgxprof_allocate(size, 1);
    strings->expected = sgxprof_allocate(size, 1);
    uint64_t seed = 0;
    for (long at = 0; at < size; at++) {
        long length = SHORTEST_BYTES + sgxprof_random(&seed, LONGEST_BYTES - SHORTEST_BYTES + 1);
        for (long i = 0; i < length && at < size - 1; i++)
            strings->unsorted[at++] = 'a' + sgxprof_random(&seed, 26);
        strings->count++;
    }
    strings->starts = sgxprof_allocate(strings->count + 1, sizeof(size_t));
    sort_with_qsort(strings);
    return strings;
}

/* Returns how many of the first `count` sorted strings come before `text`. */
static size_t find_place(const struct strings *strings, size_t count, const char *text)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(strings->sorted + strings->starts[middle], text) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* This is a binary insertion sort. */
static long run_string_sort(void *opaque)
{
    struct strings *strings = opaque;
    size_t *starts = strings->starts;
    const char *text = strings->unsorted;
    for (size_t count = 0; count < strings->count; count++) {
        size_t length = strlen(text) + 1;
        size_t place = find_place(strings, count, text);
        char *gap = strings->sorted + starts[place];
        memmove(gap + length, gap, starts[count] - starts[place]);
        memcpy(gap, text, length);
        for (size_t i = count + 1; i > place; i--)
            starts[i] = starts[i - 1] + length;
        text += length;
    }
    sgxprof_require(!memcmp(strings->sorted, strings->expected, strings->size),
                    "the strings are in the order that qsort gives");
    return 1;
}

static void free_strings(void *opaque)
{
    struct strings *strings = opaque;
    free(strings->unsorted);
    free(strings->sorted);
    free(strings->expected);
    free(strings->starts);
    free(strings);
}

SGXPROF_KERNEL(string_sort, .prepare = prepare_strings, .run = run_string_sort,
               .clean_up = free_strings)
