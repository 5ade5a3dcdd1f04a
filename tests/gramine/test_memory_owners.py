"""From a real enclave to the report: who owns the memory, and advice that is then followed."""

from sgxprof.core.units import KIB, MIB

from ..memory_owners import PLANTED, THREADS, recorded


def test_the_planted_owner_is_first_and_the_owners_add_up(release, tmp_path):
    planted = PLANTED["C"]
    memory = recorded(release, tmp_path / "app", planted.case)["memory"]
    assert abs(planted.error(memory)) < 0.1
    assert abs(memory["unaccounted_bytes"]) < 0.02 * memory["peak_bytes"]


def test_unused_arenas_are_given_up_and_a_living_threads_depth_is_seen(release, tmp_path):
    before = recorded(release, tmp_path / "before", THREADS)
    advice = {piece["id"]: piece["set"] for piece in before["advice"]}
    (stacks,) = (owner for owner in before["memory"]["owners"] if owner["kind"] == "stack")
    assert 300 * KIB <= max(part["touched_bytes"] for part in stacks["parts"]) <= 600 * KIB
    arenas = before["memory"]["owners"][0]
    assert (arenas["id"], arenas["count"]) == ("malloc_arenas", 8)
    changed = THREADS.changed(
        keys=advice["malloc_arena_max"] | {"sys.stack.size": "2M"}, size="256M"
    )
    after = recorded(release, tmp_path / "after", changed)
    assert "failed" not in after
    assert after["memory"]["peak_bytes"] < 32 * MIB < 512 * MIB < before["memory"]["peak_bytes"]
