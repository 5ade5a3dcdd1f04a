"""Each process of a script has its own command and its own peak."""

MIB = 1 << 20
# While it holds the block, it does what stands for WORK.
FORKS_THEN_GROWS = """#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void)
{
    if (!fork())
        return 0;
    wait(NULL);
    void *volatile block = malloc(28 << 20);
    WORK;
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
    folder = release.example("grows", source=FORKS_THEN_GROWS.replace("WORK", "usleep(100000)"))
    release.record(folder, "--passes", "probe,stacks", "--", "gramine-sgx", "grows")
    parent, child = release.explain(folder)["processes"]
    assert 28 * MIB < parent["peak_bytes"] < 44 * MIB
    assert child["peak_bytes"] < 16 * MIB


def test_no_size_is_advised_that_a_short_peak_after_a_fork_would_overflow(release):
    source = FORKS_THEN_GROWS.replace("WORK", "")
    folder = release.example("spikes", source=source, changes={"sgx.enclave_size": "1G"})
    advised = []
    for passes in ("probe,stacks", "probe,stacks,memory"):
        release.record(folder, "--repeat=1", "--passes", passes, "--", "gramine-sgx", "spikes")
        settings = {piece["id"]: piece["set"] for piece in release.explain(folder)["advice"]}
        advised.append(settings["enclave_size"])
    assert advised == [{"sgx.enclave_size": "256M"}, {"sgx.enclave_size": "128M"}]
    shrunk = release.example("spikes", changes=advised[-1])
    assert release.run(["gramine-sgx", "spikes"], shrunk).returncode == 0
