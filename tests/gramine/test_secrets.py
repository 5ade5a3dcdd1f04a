"""No planted word reaches the recording of a real enclave."""

from sgxprof.core.recording import Recording

from .. import planted

# It prints its arguments and its secret, and tries each of them as a file's name.
SOURCE = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char** argv) {
    for (int i = 1; i <= argc; i++) {
        const char* word = i < argc ? argv[i] : getenv("TOKEN");
        fprintf(stderr, "error: %s\n", word);
        if (open(word, O_RDONLY) >= 0)
            return 1;
    }
}
"""
SETTINGS = f"""# {planted.MARKS[0]}
loader.env.TOKEN = "{planted.MARKS[1]}"
loader.log_level = "trace"
fs.insecure__keys.default = "{planted.MARKS[2].ljust(32, "0")}"
sgx.allowed_files = ["file:./"]
"""


def test_no_word_reaches_a_recording(release):
    folder = release.example("talker", source=SOURCE, template=lambda text: SETTINGS + text)
    command = ["env", f"DB_PW={planted.MARKS[0]}", "gramine-sgx", "talker", "-p"]
    for name, word in (("first", planted.MARKS[0]), ("second", planted.MARKS[2])):
        done = release.record(folder, "-o", name, "--repeat=1", "--", *command, word)
        assert word in done.stdout + done.stderr
        assert planted.leaks(folder / name) == []
    first, second = (Recording.load(folder / name).facts for name in ("first", "second"))
    assert first.command == ["env", "DB_PW=(redacted)", "gramine-sgx", "talker", "(redacted)"]
    assert first.fingerprints["command"] != second.fingerprints["command"]
