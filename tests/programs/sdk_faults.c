/* Drives probe/sdk/faults.c without an enclave: "inside" is only what it has been told.
 * It prints the faults that were placed inside, and those that could not be placed. */
#include <stdio.h>
#include <stdlib.h>

#include "sdk/sdk.h"

#define PAGE_BYTES 4096

static struct hardware_events events;

static void touch_fresh_pages(long count)
{
    enum { PAGES = 1 << 15 };
    static volatile char *next;
    if (!next) {
        next = mmap(NULL, PAGES * PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                    -1, 0);
        madvise((void *)next, PAGES * PAGE_BYTES, MADV_NOHUGEPAGE);
    }
    for (; count; count--, next += PAGE_BYTES)
        *next = 1;
}

/* usage: sdk_faults CALLS PAGES_OUTSIDE PAGES_INSIDE, with the pages for each call */
int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    long outside = atol(argv[2]), inside = atol(argv[3]);
    for (long calls = atol(argv[1]); calls; calls--) {
        touch_fresh_pages(outside);
        faults_cross(&events);
        touch_fresh_pages(inside);
        faults_cross(NULL);
    }
    printf("%lu %lu\n", events.faults, events.unplaced_faults);
    return 0;
}
