"""Commands and manifests with planted secrets, and a search for them in a recording on disk."""

import gzip
import shlex
from pathlib import Path

from hypothesis import strategies as st

# Every planted word contains one of these, and nothing that sgxprof itself writes does.
MARKS = ("hunter2", "qzxwvk", "47119930571")

_FORMS = (
    "{}",
    "-p{}",
    "-{}",
    "--{}",
    "--pin={}",
    "DB_PW={}",
    "{}=1",
    "{}.py",
    "./{}",
    "/{}/x",
    "a {}",
    "{} b",
    "redis://me:{}@db",
    "http://localhost/{}",
    "OMP_NUM_THREADS={}",
    "'{}",
    '"{}',
    "a;{}",
    "a\n{}",
    "$({})",
    "`{}`",
    "#{}",
    "a|{}",
    "a\\ {}",
    "\u00e9{}",
)
_HARMLESS = ("-p", "-c", "-m", "--", "--key-hex", "env", "sh", "python3", "redis-cli", "5", "")

secrets = st.builds(str.format, st.sampled_from(_FORMS), st.sampled_from(MARKS))
arguments = st.lists(secrets | st.sampled_from(_HARMLESS), min_size=1, max_size=5)
variables = st.builds(
    "{}={}".format,
    st.sampled_from(["TOKEN", "OMP_NUM_THREADS", "MKL_LICENSE", "MALLOC_CONF", "GLIBC_TUNABLES"]),
    secrets,
)


@st.composite
def commands(draw, program=("./app",)):
    """The program and its arguments, behind any number of wrappers and shells."""
    words = [*program, *draw(arguments)]
    for _ in range(draw(st.integers(0, 3))):
        line, value = shlex.join(words), shlex.quote(draw(secrets))
        words = draw(
            st.sampled_from(
                [
                    ["env", draw(variables), *words],
                    ["nice", "-n", "1", *words],
                    ["timeout", "60", *words],
                    ["sh", "-c", f"T={value} {line}"],
                    ["sh", "-c", f"echo {value} | {line} 2>&1 # {MARKS[0]}"],
                    ["sh", "-c", f"T=$(echo {value}); {line}"],
                    ["sh", "-c", f"case x in\n{MARKS[0]}|{MARKS[1]}) ;; *) {line};; esac"],
                    ["sh", "-c", f"{line} <<END\n{MARKS[0]}\nEND"],
                    ["sh", "-c", line, draw(secrets)],
                ]
            )
        )
    return words


_MANIFEST_LINES = (
    'loader.argv = ["app", "-p", {text}]',
    "loader.env.TOKEN = {text}",
    "# {mark}",
    "loader.env.OMP_NUM_THREADS = {text}",
    "loader.env.MKL_KEY = {{ value = {text} }}",
    "loader.env.PIN = 47119930571",
    "sgx.pin = 47119930571",
    "sgx.{mark} = true",
    "{mark}.inner = 1",
    "loader.evn.X = {text}",
    "fs.insecure__keys.default = {text}",
    "sgx.insecure__protected_files_key = {text}",
    "sgx.ra_client_spid = {text}",
    "sgx.enclave_size = {text}",
    "loader.log_level = {text}",
    "loader.argv0_override = {text}",
    'fs.mounts = [{{ path = "/d", type = "tmpfs", {mark} = 1, key = {text} }}]',
    'sgx.trusted_files = [{{ uri = "file:pin", sha256 = {text} }}]',
    "sys.ioctl_structs.a = [{{ name = {text} }}]",
    "sgx.debug = true  # {mark}",
)


@st.composite
def manifests(draw):
    lines = draw(st.lists(st.sampled_from(_MANIFEST_LINES), min_size=1, max_size=8, unique=True))
    filled = []
    for line in lines:
        text = draw(secrets).replace("\\", "").replace('"', "").replace("\n", " ")
        filled.append(line.format(text=f'"{text}"', mark=draw(st.sampled_from(MARKS))))
    return "\n".join(['libos.entrypoint = "/app"', *filled, ""])


def leaks(folder):
    """Returns where a recording has a planted word: in a file, packed or not, or in a name."""
    found = []
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert any(path.name == "recording.json" for path in files)
    for path in files:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        text = f"{path}\n{data.decode()}"
        for mark in MARKS:
            if (at := text.find(mark)) >= 0:
                found.append((str(path), text[max(at - 60, 0) : at + 30]))
    return found
