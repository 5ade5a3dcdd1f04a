#include "secret_t.h"
#include "work.h"

uint64_t walk_secret(long steps)
{
    return walk_secret_table(steps);
}
