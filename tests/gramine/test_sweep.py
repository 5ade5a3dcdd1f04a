"""`sweep` against Gramine: what it signs, and what its copies may touch."""

import json
import sys

from .. import rig
from ..commands import stored_bytes
from ..enclaves import contents, repairing_example

WRITES = """#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    FILE *file = fopen("out", "a");
    printf("got %s%s\\n", getenv("DIGIT"), argv[argc - 1]);
    return !file || fputs("more", file) < 0 || fclose(file);
}
"""
# This runs sgxprof, and notes each manifest that it signs.
NOTING = """import sys
from sgxprof.manifests import signing
from sgxprof.tools.main import main
sign = signing.sign_copy
def noted(*arguments): print("signing", file=sys.stderr); sign(*arguments)
signing.sign_copy = noted
sys.exit(main())
"""


def test_copies_are_signed_once_and_leave_neither_files_nor_secrets(release, tmp_path):
    folder = release.example("writes", source=WRITES, template=lambda t: t.replace("256M", "64M"))
    (folder / "out").write_text("mine")
    before = contents(folder)
    # Only the changed key lets the program write, so the copies must go by the changed manifest.
    options = [
        *["-L", "n", "1,2", "--env", "DIGIT=4,5", "--env", "TOKEN=hunter2"],
        *["--set", 'sgx.allowed_files=["file:out"]', "--figure", r"f=got (\d+)"],
        *["--repeat=2", "--passes=probe,native", "--native", "echo got $DIGIT{n}0"],
        *["--format=json", "-o", tmp_path / "s"],
    ]
    argv = [sys.executable, "-c", NOTING, "sweep", *options, "--", "gramine-sgx", "writes", "{n}"]
    done = release.run(argv, folder, check=True, timeout=120)
    points = json.loads(done.stdout)["points"]
    assert [point["figures"]["f"] for point in points] == [
        {"sgx": figure, "native": 10 * figure} for figure in (41, 51, 42, 52)
    ]
    assert all(
        point["slowdown_low"] < point["slowdown"] < point["slowdown_high"] for point in points
    )
    assert done.stderr.count("signing\n") == 2
    assert contents(folder) == before
    assert b"hunter2" not in stored_bytes(tmp_path / "s") + (done.stdout + done.stderr).encode()


def test_sealed_data_is_never_touched(release, tmp_path):
    folder = repairing_example(release)
    before = contents(folder)
    argv = [rig.SGXPROF, "sweep", "-o", tmp_path / "s", "--once", "--set", "sgx.max_threads=8"]
    command = ["--", "gramine-sgx", "repairs"]
    refused = release.run([*argv, *command], folder, timeout=60)
    assert (refused.returncode, "--scratch-mounts" in refused.stderr) == (1, True)
    release.run([*argv, "--scratch-mounts", *command], folder, check=True, timeout=60)
    assert contents(folder) == before
