/* Looks for the table in the library of ocall_table.c, and overwrites it if it is found. */
#include <stdio.h>

#include "occlum/occlum.h"

const void *last_table(void);

static int stand_in(void *arguments) { return arguments == NULL; }

int main(void)
{
    struct table *table = table_in_file_of(last_table);
    if (!table)
        return puts("none") < 0;
    bridge *entries[MOST_CALLS];
    for (size_t i = 0; i < MOST_CALLS; i++)
        entries[i] = stand_in;
    bool is_right = table == last_table() && table_overwrite(table, entries) &&
                    table->entries[0] == stand_in && table->entries[table->count - 1] == stand_in;
    printf("%s %zu\n", is_right ? "overwritten" : "wrong", table->count);
    return 0;
}
