"""A few of the programs of `make memory` that fail for want of it, on real Gramine."""

import resource

from sgxprof.core.units import GIB, MIB

from .. import memory_failures
from ..memory_failures import FURTHER, INNOCENT, SHORT, Shortage
from ..rig import SGXPROF

ONE_RUN = ("--passes", "probe", "--repeat", "1")


def test_a_plain_record_gives_the_post_mortem_and_a_size_that_works(release, tmp_path):
    set_up = memory_failures.set_up(release, SHORT["too_small"], tmp_path)
    _, text = set_up.record("run", *ONE_RUN)
    result = set_up.result("run")
    assert (result["failed"]["shortage"], result["failed"]["confirmed"]) == ("enclave", True)
    assert result["failed"]["set"] == {"sgx.enclave_size": "256M"}
    refused = result["memory"]["refused"]
    assert 100 * MIB <= refused["bytes"] < 101 * MIB
    assert refused["largest_free_bytes"] <= refused["free_bytes"] < 64 * MIB
    assert "main > load_table > malloc" in text
    set_up.follow(text)
    release.run(["gramine-sgx", "app", *set_up.arguments], tmp_path, check=True)


def test_an_enclave_too_small_to_start_in_gets_a_size(release, tmp_path):
    set_up = memory_failures.set_up(release, FURTHER["no_start"], tmp_path)
    _, text = set_up.record("run", *ONE_RUN)
    assert text.startswith("Failed, because the enclave has too little memory to start")


def test_a_refusal_that_the_program_got_over_is_not_blamed(release, tmp_path):
    set_up = memory_failures.set_up(release, INNOCENT["makes_do_with_far_less"], tmp_path)
    _, text = set_up.record("run", "--passes", "probe,memory", "--repeat", "1")
    assert text.startswith("Failed. The program exited with status 3.")
    memory = set_up.result("run")["memory"]
    assert memory["owners"]
    assert memory["refused"] is None


def test_a_host_without_room_for_the_enclave_is_named(release, tmp_path):
    set_up = memory_failures.set_up(release, Shortage("{built}/hungry", "16G"), tmp_path)
    done = release.run(
        [SGXPROF, "record", "--", "gramine-sgx", "app"],
        set_up.folder,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (8 * GIB, 8 * GIB)),
    )
    assert "The host ran out of memory" in done.stderr
