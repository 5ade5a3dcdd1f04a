"""`record` when something around the program fails: nothing leaks, is lost, or is blamed wrongly."""

from pathlib import Path

import pytest

from ..commands import stored_bytes
from ..rig import SGXPROF


@pytest.mark.parametrize("build", ["debug", "release"])
@pytest.mark.parametrize("size", ["4M", "8M"])
def test_an_enclave_that_is_too_small_is_refused(request, build, size):
    machine = request.getfixturevalue(build)
    folder = machine.example("healthy", changes={"sgx.enclave_size": size, "sys.stack.size": "2M"})
    done = machine.record(folder, "--once", "--", "gramine-sgx", "healthy", "1", check=False)
    assert (done.returncode, (folder / "sgxprof-runs").exists()) == (1, False)
    assert "raise sgx.enclave_size" in done.stderr.lower()


def test_a_key_in_a_trace_log_stays_out_and_emulation_is_marked(debug):
    source = '#include <unistd.h>\nint main(int c, char **v) { (void)v; return c < 2 && execl("/again", "a", "b", NULL); }'
    keys = 'loader.log_level = "trace"\nloader.env.KEY = "-----BEGIN\\nMARKSECRET\\n-----END"\n'
    folder = debug.example("again", source=source, template=lambda text: keys + text)
    debug.record(folder, "--once", "-o", "r", "--", "gramine-sgx", "again")
    assert b"MARKSECRET" not in stored_bytes(folder / "r")
    assert debug.explain(folder, "r")["emulated"] is not Path("/dev/sgx_enclave").exists()


@pytest.mark.parametrize(
    ("limit", "named"), [("--fsize=100000000", "ulimit -f"), ("--data=100000000000", "ulimit -d")]
)
def test_a_limit_that_rules_the_probe_out_is_named_and_the_run_is_kept(
    release, tmp_path, limit, named
):
    record = [
        SGXPROF,
        "record",
        "--repeat=1",
        "-o",
        tmp_path / "r",
        "--",
        "gramine-sgx",
        "healthy",
        "1",
    ]
    done = release.run(["prlimit", limit, *record], release.example("healthy"), check=True)
    assert named in done.stderr
    assert "Record without that limit" in done.stderr
    assert release.explain(tmp_path, "r")["wall_s"]["sgx"] > 0


def test_an_only_pass_with_nothing_to_measure(debug):
    options = ("--emulate", "--epc=1G", "--passes=small_epc")
    done = debug.record(
        debug.example("healthy"), *options, "--", "gramine-sgx", "healthy", check=False
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "fits an EPC of 1 GiB" in done.stderr
