"""`record --pid` of an enclave whose threads end before their counters are read."""

THREADS = 300
OCALLS_OF_A_THREAD = 20

# After a byte of input, it runs many threads that each live for far less than a millisecond.
SOURCE = f"""
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
static void *work(void *unused)
{{
    for (int i = 0; i < {OCALLS_OF_A_THREAD}; i++)
        (void)!write(2, "", 1);
    return unused;
}}
int main(void)
{{
    char byte;
    puts("ready");
    fflush(stdout);
    while (read(0, &byte, 1) == 1) {{
        for (int i = 0; i < {THREADS}; i++) {{
            pthread_t thread;
            if (pthread_create(&thread, NULL, work, NULL) == 0)
                pthread_join(thread, NULL);
        }}
    }}
}}
"""


def test_short_threads_make_the_counts_a_lower_bound(release):
    changes = {"sgx.debug": False, "sgx.max_threads": 32}
    folder = release.example("short_threads", source=SOURCE, changes=changes)
    result = release.observe(folder, "short_threads")
    bound = result["counts"]["lower_bound"]
    assert bound["is_far_off"]
    assert "emulation" not in result["negligible"]
