"""Each process of a script has its own command and its own peak."""

MIB = 1 << 20
FORKS_THEN_GROWS = """#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void)
{
    if (!fork())
        return 0;
    wait(NULL);
    void *volatile block = malloc(40 << 20);
    free(block);
    return 0;
}
"""


def test_commands_are_named_and_the_buffer_for_a_fork_is_no_part_of_the_peak(release):
    folder = release.example("pipeline")
    command = ["gramine-sgx", "pipeline", "-c", "cut -c1 title.txt | sort"]
    release.record(folder, "--passes", "probe,stacks", "--", *command)
    result = release.explain(folder)
    assert [row["command"] for row in result["processes"]] == ["dash", "cut", "sort"]
    assert result["processes"][0]["peak_bytes"] < 16 * MIB
    assert "avoid_fork" not in [piece["id"] for piece in result["advice"]]


def test_a_peak_that_the_buffer_for_a_fork_hides_is_found(release):
    folder = release.example("grows", source=FORKS_THEN_GROWS)
    release.record(folder, "--passes", "probe,stacks", "--", "gramine-sgx", "grows")
    parent, child = release.explain(folder)["processes"]
    assert 40 * MIB < parent["peak_bytes"] < 56 * MIB
    assert child["peak_bytes"] < 16 * MIB
