/* Pure computation in little memory: an enclave costs it nothing but its start.
 * usage: healthy [LIMIT] */
#include <stdio.h>
#include <stdlib.h>

static inline unsigned long next_term(unsigned long term)
{
    return term & 1 ? 3 * term + 1 : term / 2;
}

__attribute__((noinline)) static int chain_length(unsigned long term)
{
    int length = 1;
    for (; term != 1; length++)
        term = next_term(term);
    return length;
}

int main(int argc, char **argv)
{
    long limit = argc > 1 ? atol(argv[1]) : 3000000, best = 1;
    int longest = 1;
    for (long start = 2; start < limit; start++) {
        int length = chain_length(start);
        if (length > longest) {
            longest = length;
            best = start;
        }
    }
    printf("longest Collatz chain below %ld: %d terms from %ld\n", limit, longest, best);
    return 0;
}
