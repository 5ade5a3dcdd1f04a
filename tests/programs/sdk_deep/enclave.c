/* Uses as much of its heap and of a thread's stack as it is told to. */
#include <stdlib.h>
#include <string.h>

#include "deep_t.h"

static void *volatile held;

void hold_memory(size_t bytes) { held = malloc(bytes); }

void descend(size_t bytes)
{
    char array[bytes];
    held = array;
    memset(held, 1, bytes);
    meet();
}

/* Only the call below the array leaves a mark on the stack. */
void skip_over(size_t bytes)
{
    char array[bytes];
    held = array;
    meet();
    held = NULL;
}
