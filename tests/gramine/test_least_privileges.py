"""The privileges that deploy/ gives `sgxprof serve` are enough, and none can be left out."""

import os
import re
import shutil

import psutil
import pytest

from .. import containers, deployment, serving
from ..serving import PROFILE, parse_profile, share_of

pytestmark = [
    pytest.mark.optional,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as several users"),
    pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv"),
]

ENCLAVE_UID = 59001
SERVER_UID = 59002


def as_user(uid, capabilities):
    """Return the start of a command that has only these capabilities, and no home folder."""
    listed = ",".join(["-all", *(f"+{name}" for name in capabilities)])
    sets = [f"--{name}={listed}" for name in ("inh-caps", "ambient-caps", "bounding-set")]
    user = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--no-new-privs"]
    return ["setpriv", *user, *sets, "env", "--unset=XDG_DATA_HOME", "HOME=/nonexistent"]


@pytest.fixture(scope="module")
def enclave(release):
    changes = {"sgx.debug": True, "sgx.enclave_size": "64M"}
    folder = release.example(serving.PROGRAM, source=serving.SOURCE, changes=changes)
    # The capability only lets it into the test's folders.
    wrapper = as_user(ENCLAVE_UID, ["dac_read_search"])
    with serving.enclave(release, folder, wrapper=wrapper) as running:
        yield running


def has_counts(server, enclave):
    return f'\nsgxprof_ocalls_total{{pid="{enclave.pid}"}}'.encode() in server.get("/metrics").body


def profile_of(server, enclave):
    enclave.work()
    return server.get(f"{PROFILE}?pid={enclave.pid}&seconds=1")


@containers.needs_bubblewrap
def test_they_are_enough_where_the_enclaves_files_are_hidden_and_none_is_writable(release, enclave):
    hidden = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", release.folder]
    wrapper = [*hidden, "--chdir", "/", "--cap-add", "ALL"]
    wrapper += as_user(SERVER_UID, deployment.unit_capabilities())
    with serving.serve("--pprof", wrapper=wrapper) as server:
        assert has_counts(server, enclave)
        response = profile_of(server, enclave)
    assert response.status == 200, response.body
    assert share_of(parse_profile(response.body), "hot_function") > 0.5


@pytest.mark.parametrize("left_out", sorted(deployment.unit_capabilities()))
def test_none_can_be_left_out(enclave, left_out):
    # Without its capabilities root is a user like any other, but one that can read this checkout.
    wrapper = as_user(0, deployment.unit_capabilities() - {left_out})
    with serving.serve("--pprof", wrapper=wrapper) as server:
        assert not has_counts(server, enclave)
        said = f'counters_readable{{pid="{enclave.pid}",reason="permission"}} 0'
        assert said.encode() in server.get("/metrics").body
        response = profile_of(server, enclave)
    assert response.status == 403
    assert b"CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH" in response.body


@pytest.mark.packages("systemd")
def test_only_a_profile_makes_a_system_call_that_the_unit_forbids(enclave, tmp_path):
    log = tmp_path / "calls"
    allowed = deployment.allowed_calls("sgxprof.service")
    all_but_allowed = "--trace=!" + ",".join(f"?{name}" for name in allowed)
    strace = ["strace", "--follow-forks", "--seccomp-bpf", all_but_allowed, "--output", log]

    def forbidden_calls():
        return set(re.findall(r"^\d+ +(\w+)\(", log.read_text(), re.MULTILINE))

    with serving.serve("--pprof", wrapper=strace) as server:
        (traced,) = psutil.Process(server.process.pid).children()
        try:
            assert has_counts(server, enclave)
            assert forbidden_calls() == set()
            assert profile_of(server, enclave).status == 200
        finally:
            traced.terminate()
        server.process.wait(serving.TIMEOUT_S)
    assert forbidden_calls() == deployment.allowed_calls("sgxprof.service", "pprof.conf") - allowed
