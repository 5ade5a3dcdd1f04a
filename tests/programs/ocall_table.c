/* A library with tables in the shape of the SDK's OCALLs. TABLES says how many it has. */
#include <sched.h>
#include <stddef.h>
#include <unistd.h>

#define COUNT 70

__attribute__((noipa)) static int write_ocall(const char *text) { return write(1, text, 1) < 0; }
__attribute__((noipa)) static int yield_ocall(void) { return sched_yield(); }
__attribute__((noipa)) static int count_ocall(int *number) { return ++*number; }

static int write_bridge(void *arguments) { return write_ocall(arguments) + 1; }
static int count_bridge(void *arguments) { return count_ocall(arguments); }
static int yield_bridge(void *arguments) { return arguments ? 1 : yield_ocall(); }

struct table {
    size_t count;
    int (*entries[COUNT])(void *);
};

#define TABLE {COUNT, {write_bridge, yield_bridge, [2 ... COUNT - 1] = count_bridge}}
static const struct table tables[] = {
    /* The first two are no tables: one has too small a count, and the other a gap. */
    {2, {write_bridge, yield_bridge}},
    {COUNT, {write_bridge, [2 ... COUNT - 1] = count_bridge}},
#if TABLES > 0
    TABLE,
#endif
#if TABLES > 1
    TABLE,
#endif
};

const void *last_table(void) { return &tables[TABLES + 1]; }
