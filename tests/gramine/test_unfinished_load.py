"""A server whose load never ends, on real Gramine."""

import signal
import subprocess

import pytest

from ..commands import free_port, wait_for
from ..rig import SGXPROF

# At its first request it reports a lack of memory if that is its mode, and never answers.
SERVER = r"""
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv) {
    if (argc < 2) return 2;
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1)) return 1;
    accept(listener, NULL, NULL);
    puts(strcmp(argv[2], "full") ? "accepted" : "accepted. Out Of Memory allocating 16 bytes!");
    fflush(stdout);
    pause();
}
"""


@pytest.fixture
def folder(release):
    stoppable = "sys.enable_sigterm_injection = true\n"
    return release.example("mute", source=SERVER, template=lambda text: stoppable + text)


def command(output, mode, *options):
    port = str(free_port())
    load = f"bash -c 'cat < /dev/tcp/127.0.0.1/{port}'"
    serving = ["--port", port, "--load", load, *options]
    return [SGXPROF, "record", "-o", output, *serving, "--", "gramine-sgx", "mute", port, mode]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_load_gets_the_shortage_that_the_server_printed(
    release, folder, tmp_path, number
):
    shown = tmp_path / "shown"
    with (
        shown.open("wb") as sink,
        subprocess.Popen(
            command(tmp_path / "run", "full"),
            cwd=folder,
            env=release.environment(),
            stdin=subprocess.DEVNULL,
            stdout=sink,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as record,
    ):
        try:
            wait_for(lambda: b"accepted" in shown.read_bytes())
            record.send_signal(number)
            record.wait(60)
        finally:
            record.kill()
    result = release.explain(folder, tmp_path / "run")
    assert result["failed"]["reason"].startswith("Failed. Out of memory")
    assert "--timeout" in result["failed"]["remedy"]
    assert (result["causes"], [piece["id"] for piece in result["advice"]]) == ([], ["enclave_size"])
    assert shown.read_text().count("accepted") == 1


def test_a_load_that_runs_out_of_time_gets_the_verdict_on_the_threads(release, folder, tmp_path):
    argv = command(tmp_path / "run", "silent", "--timeout", "4", "--passes", "probe")
    assert release.run(argv, folder, timeout=60).returncode == 124
    result = release.explain(folder, tmp_path / "run")
    assert result["failed"]["reason"].startswith("Failed. The load had not ended when the time")
    assert result["verdict"]["state"] not in ("failed", "out_of_memory")
    assert (result["causes"], result["advice"]) == ([], [])
