"""`record --pid` and `top` from the host, on an enclave in a container."""

import json
import shutil

import pytest

from .. import containers, enclaves
from ..rig import SGXPROF

WORKS_UNTIL_ENDED = """#include <sched.h>
#include <stdio.h>
#include <unistd.h>
__attribute__((noinline)) void WORK(void) { sched_yield(); for (volatile int i = 0; i < 200000; i++); }
int main(void) { if (!fork()) puts("ready"), fflush(stdout); for (;;) WORK(); }
"""
# The container has its application where the host has another. With the second script, the host
# has nothing at the path of the container's Gramine.
OWN_APPLICATION = "mount --bind {inner} {outer}; cd {outer}; exec gramine-sgx contained"
OWN_GRAMINE = """
mount -t tmpfs none {empty}
cp -a {prefix}/bin {prefix}/lib* {empty}
sed -i 's|{prefix}|{empty}|g' {empty}/bin/gramine-sgx
PATH={empty}/bin:$PATH
"""


def build(release, function, changes=None):
    source = WORKS_UNTIL_ENDED.replace("WORK", function)
    return release.example("contained", source=source, changes=changes)


@containers.needed
@pytest.mark.parametrize(
    "script", [OWN_APPLICATION, OWN_GRAMINE + OWN_APPLICATION], ids=["app", "all"]
)
def test_the_containers_own_files_and_threads_are_read(release, tmp_path, script):
    inner = build(release, "work_in_container", {"sgx.debug": True, "sgx.enclave_size": "128M"})
    outer = shutil.copytree(build(release, "work_on_host"), tmp_path / "app")
    (tmp_path / "gramine").mkdir()
    script = script.format(
        inner=inner, outer=outer, empty=tmp_path / "gramine", prefix=release.prefix
    )
    with containers.running(script, env=release.environment()) as (loader, _):
        top = release.run([SGXPROF, "top", "--once", "--format", "json"], tmp_path, check=True)
        release.record(tmp_path, "--pid", loader.pid, "--duration", "2")
        assert loader.is_running()

    (row,) = (row for row in json.loads(top.stdout)["enclaves"] if row["pid"] == loader.pid)
    assert row["size_bytes"] == 128 << 20
    facts = enclaves.newest(tmp_path).facts
    assert (facts.runtime, facts.enclave_bytes) == ("gramine-sgx", 128 << 20)
    assert [counters.eexit > 0 for counters in facts.runs[0].log.counters] == [True, True]
    stacks = enclaves.folded(release, tmp_path)
    assert enclaves.under(stacks, "main;work_in_container") > 0.5 * sum(stacks.values())
    assert enclaves.under(stacks, "work_on_host") == 0
