"""Set-ups for real Gramine that are broken in one way each, and healthy ones that look like them.

The manifests mount whole folders and trust single files, as most people's do.
"""

import json
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import tomlkit
import tomllib

from sgxprof.manifests.manifest import Manifest

from .commands import free_port
from .rig import SGXPROF

LIBRARIES = "/usr/lib/x86_64-linux-gnu"
NGINX = """daemon off; master_process off; pid /tmp/pid; error_log /tmp/errors;
events {{ worker_connections 64; }}
http {{ access_log off; client_body_temp_path /tmp/a; proxy_temp_path /tmp/b;
  fastcgi_temp_path /tmp/c; uwsgi_temp_path /tmp/d; scgi_temp_path /tmp/e;
  server {{ listen 127.0.0.1:{port}; root /; }} }}
"""
TMP = {"type": "tmpfs", "path": "/tmp"}
FILES = {
    "words.txt": "pear\napple\nfig\n",
    "index.html": "<p>Hello</p>\n",
    "Makefile": "all:\n\t@/usr/bin/cat words.txt\n",
}


@dataclass(frozen=True)
class Case:
    command: str  # The program has its whole path.
    reason: str = ""  # what the first line must say, if the set-up is broken
    trusted: tuple = ()
    keys: dict = field(default_factory=dict)
    mounts: tuple = ()
    helpers: tuple = ()  # other programs that it starts
    without: str = ""  # a library that is not trusted
    changed: str = ""  # a file that is changed after signing
    load: str = ""
    native: bool = False
    has_mend: bool = True


def _nginx(*, pages, load, reason=""):
    command = "/usr/sbin/nginx -e /tmp/errors -p / -c nginx.conf"
    accounts = ("/etc/passwd", "/etc/group")
    mounts = (TMP, *({"path": path, "uri": f"file:{path}"} for path in accounts))
    trusted = ("nginx.conf", *accounts, *pages)
    return Case(command, reason, trusted=trusted, mounts=mounts, load=load)


def _redis(*, reason="", trusted=("redis.conf",)):
    load = "redis-benchmark -h 127.0.0.1 -p {port} -n 500 -t set -q"
    keys = {"sgx.max_threads": 12, "sgx.enclave_size": "512M", "sys.stack.size": "256K"}
    return Case("/usr/bin/redis-server redis.conf", reason, trusted, keys, load=load)


WORDS = ("words.txt",)
WRK = "wrk -t1 -c4 -d1s http://127.0.0.1:{port}/index.html"
THREADS = "/usr/bin/python3 -S -c " + shlex.quote(
    "import _thread, time; [_thread.start_new_thread(time.sleep, (0.2,)) for _ in range(5)]"
)
PYTHON = ("/usr/lib/python3.11/encodings/",)
BIG = "/usr/bin/dd if=/dev/zero of=/dev/null bs=100M count=1"
SORT = "/usr/bin/sort -S 1b --parallel=1 numbers.txt -o /dev/null"
MAKE = {"trusted": ("Makefile", *WORDS), "helpers": ("/usr/bin/cat",)}
MOCKS = [{"name": name, "return": 0} for name in ("setresuid", "setresgid")]

BROKEN = {
    "untrusted_file": Case("/usr/bin/grep fig words.txt", "words.txt is not among", native=True),
    "unmounted_file": Case("/usr/bin/wc /etc/debian_version", "not mount /etc/debian_version"),
    "library": Case("/usr/bin/sqlite3 :memory: .tables", "library", without="libsqlite3"),
    "changed_file": Case("/usr/bin/sort words.txt", "has changed", WORDS, changed="words.txt"),
    "threads": Case(THREADS, "too few threads", PYTHON),
    "memory": Case(BIG, "too little memory"),
    "system_call": Case("/usr/bin/make", "setresuid", **MAKE),
    "call_without_mend": Case("/usr/bin/unshare -u /x", "system call unshare", has_mend=False),
    "no_tmp": Case(SORT, "no /tmp", ("numbers.txt",)),
    "unallowed_write": Case("/usr/bin/cp words.txt out/copy", "create a file in out/", WORDS),
    "failed_requests": _nginx(pages=(), load=WRK, reason="index.html is not among"),
    "dead_server": _redis(trusted=(), reason="redis.conf is not among"),
}
HEALTHY = {
    "grep": Case("/usr/bin/grep fig words.txt", trusted=WORDS, native=True),
    "grep_without_match": Case("/usr/bin/grep plum words.txt", trusted=WORDS, native=True),
    "sqlite": Case("/usr/bin/sqlite3 :memory: .tables"),
    "locale": Case("/usr/bin/sort words.txt", trusted=WORDS, keys={"loader.env.LANG": "C.UTF-8"}),
    "threads": Case(THREADS, trusted=PYTHON, keys={"sgx.max_threads": 12}),
    "ls": Case("/usr/bin/ls -l words.txt", trusted=WORDS),
    "make": Case("/usr/bin/make", keys={"sys.debug__mock_syscalls": MOCKS}, **MAKE),
    "tmpfs": Case(SORT, trusted=("numbers.txt",), mounts=(TMP,)),
    "nginx": _nginx(pages=("index.html",), load=WRK),
    "redis": _redis(),
}


def _libraries(program):
    """ldd fails for a static program, which has none."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    paths = (f"{LIBRARIES}/{name}" for name in re.findall(r"(\S+) => /", listing))
    return [path for path in paths if Path(path).exists()]


class SetUp:
    """A case in a folder of its own, with a manifest's template that can be edited."""

    def __init__(self, machine, case, folder):
        self.machine, self.case, self.folder = machine, case, Path(folder)
        self.port = free_port()
        (self.folder / "out").mkdir(parents=True)
        files = FILES | {
            "nginx.conf": NGINX.format(port=self.port),
            "redis.conf": f'bind 127.0.0.1\nport {self.port}\nsave ""\n',
            "numbers.txt": "".join(f"{number * 7919 % 1000}\n" for number in range(100)),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        program, *self.arguments = shlex.split(case.command)
        programs = [program, *case.helpers]
        libraries = {path for each in programs for path in _libraries(each)}
        trusted = [path for path in libraries if not case.without or case.without not in path]
        trusted += ["{{ gramine.runtimedir() }}/", *programs, *case.trusted]
        mounts = [{"path": "/lib", "uri": "file:{{ gramine.runtimedir() }}"}]
        mounts += [{"path": "/usr", "uri": "file:/usr"}, *case.mounts]
        keys = {
            "libos.entrypoint": program,
            "loader.insecure__use_cmdline_argv": True,
            "loader.env.LD_LIBRARY_PATH": f"/lib:{LIBRARIES}",
            "sys.enable_sigterm_injection": True,
            "fs.mounts": mounts,
            "sgx.trusted_files": [f"file:{path}" for path in trusted],
            "sgx.enclave_size": "128M" if "python" in program else "64M",
            "sgx.max_threads": 4,
        }
        self.template = Manifest({}).changed(keys | case.keys)
        self._tool("gramine-sgx-gen-private-key key.pem")
        self.sign()
        if case.changed:
            (self.folder / case.changed).write_text(files[case.changed].upper())

    @staticmethod
    def lacks(case):
        programs = [case.command.split()[0], *case.load.split()[:1]]
        return [program for program in programs if not shutil.which(program)]

    def _tool(self, command):
        self.machine.run(command.split(), self.folder, emulated=False, check=True)

    def sign(self):
        (self.folder / "app.manifest.template").write_text(tomlkit.dumps(self.template.data))
        self._tool("gramine-manifest app.manifest.template app.manifest")
        self._tool("gramine-sgx-sign -k key.pem -m app.manifest -o app.manifest.sgx")

    def follow(self, report):
        """Edits the template as the text of a report says, and signs it again."""
        into = None
        advice, _, _ = report.partition("\nMemory: ")  # The table's long rows are indented too.
        for line in re.findall(r"^    (.*)", advice, re.MULTILINE):
            if line.startswith("#"):
                into = re.fullmatch(r"# add to (\S+):", line)
            elif into:
                entries = self.template.find(into[1]) + tomllib.loads(f"a = [{line}]")["a"]
                self.template = self.template.changed({into[1]: entries})
            else:
                key, value = line.split(" = ", 1)
                self.template = self.template.changed({key: tomllib.loads(f"a = {value}")["a"]})
        self.sign()

    def sgxprof(self, *arguments):
        return self.machine.run([SGXPROF, *arguments], self.folder)

    def run(self, command, *options):
        """Runs `record` or `tune` on the set-up."""
        if self.case.native:
            options += ("--native", self.case.command)
        if self.case.load:
            options += ("--port", self.port, "--load", self.case.load.format(port=self.port))
        return self.sgxprof(command, *options, "--", "gramine-sgx", "app", *self.arguments)

    def record(self, name, *options):
        """Returns how `record` ended, and the text of the report."""
        done = self.run("record", "-o", name, *options)
        explained = self.sgxprof("explain", name)
        assert explained.returncode == 0, done.stderr + explained.stderr
        return done, explained.stdout

    def result(self, name):
        return json.loads(self.sgxprof("explain", name, "--format", "json").stdout)
