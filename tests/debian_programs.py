"""Debian's programs, run natively and then under Gramine with the forecast's template, unedited."""

import shlex
import socket
from dataclasses import dataclass, field

from . import rig
from .enclaves import signed_template

WORDS = "".join(f"{n * 7919 % 20011},word{n % 97}\n" for n in range(20000))


@dataclass(frozen=True)
class Program:
    command: str
    files: dict = field(default_factory=dict)
    prepare: str = "true"  # a shell command that runs before each run
    results: str = "true"  # a shell command that prints what a run has left
    load: str = ""  # for a server: a client that prints its answers


SQL = (
    "create table t(a, b); with recursive n(i) as (select 1 union all select i + 1 from n where "
    "i < 5000) insert into t select i * 7919 % 5003, i from n; create index i on t(a); vacuum; "
    "select count(*), sum(a) from t;"
)
PYTHON = """\
import hashlib, json, tempfile
with tempfile.TemporaryFile() as spool:
    spool.write(open("words", "rb").read())
    spool.seek(0)
    digest = hashlib.sha256(spool.read()).hexdigest()
json.dump({"sha256": digest}, open("out.json", "w"))
print(digest)
"""
PERL = """\
use strict; use File::Temp qw(tempfile); use List::Util qw(sum);
my ($spool) = tempfile(UNLINK => 1);
open my $in, "<", "words" or die $!; print $spool $_ while <$in>; seek $spool, 0, 0;
print sum(map { (split /,/)[0] } <$spool>), "\\n";
"""
SCRIPT = """\
set -e
t=$(mktemp)
cut -d, -f2 words | sort > "$t"
uniq -c "$t" | sort -rn | head -3
rm "$t"
"""
NGINX = """\
daemon off; user root; worker_processes 1; pid nginx.pid; error_log error.log;
events {}
http { access_log access.log; server { listen 127.0.0.1:PORT; root www; } }
"""
FETCH = """/usr/bin/python3 -c 'import urllib.request as u; print(u.build_opener(u.ProxyHandler({}))\
.open("http://127.0.0.1:PORT/index.html", timeout=20).read())'"""

# The template was developed with these ten.
PROGRAMS = {
    "sqlite3": Program(
        f"sqlite3 a.db {shlex.quote(SQL)}", prepare="rm -f a.db", results="sqlite3 a.db .sha3sum"
    ),
    "sort": Program("sort -S 64K --parallel=1 -n words", {"words": WORDS}),
    "sh": Program("sh job.sh", {"words": WORDS, "job.sh": SCRIPT}),
    "python3": Program(
        "/usr/bin/python3 job.py",
        {"words": WORDS, "job.py": PYTHON},
        prepare="rm -f out.json",
        results="cat out.json",
    ),
    "perl": Program("perl job.pl", {"words": WORDS, "job.pl": PERL}),
    "nginx": Program(
        "/usr/sbin/nginx -p . -e error.log -c nginx.conf",
        {"nginx.conf": NGINX, "www/index.html": "hello\n"},
        load=FETCH,
    ),
    "redis": Program(
        "redis-server --bind 127.0.0.1 --port PORT",
        prepare="rm -f dump.rdb",
        load="printf 'set a 1\\nincr a\\nsave\\n' | redis-cli -p PORT",
        results="ls dump.rdb",
    ),
    "git": Program(
        "git add words",
        {"words": WORDS},
        prepare="rm -rf .git && git init -q",
        results="git ls-files -s && git cat-file -s :words",
    ),
    "make": Program(
        "make",
        {"words": WORDS, "Makefile": "count: words\n\twc -l words > count\n"},
        prepare="rm -f count",
        results="cat count",
    ),
    "xz": Program(
        "xz -k -1 words", {"words": WORDS}, prepare="rm -f words.xz", results="cksum words.xz"
    ),
}

LIGHTTPD = """\
server.document-root = var.CWD + "/www"
server.bind = "127.0.0.1"
server.port = PORT
"""
ON_WORDS = {"words": WORDS}

# These ten were chosen afterwards, to see how the template does on others.
FURTHER_PROGRAMS = {
    "sed": Program(
        "sed -i s/word/term/ copy", ON_WORDS, prepare="cp words copy", results="cksum copy"
    ),
    "awk": Program("awk -F, '{ sum += $1 } END { print sum }' words", ON_WORDS),
    "tar": Program(
        "tar xf words.tar -C out",
        ON_WORDS,
        prepare="rm -rf out && mkdir out && tar cf words.tar --mtime=@0 words",
        results="cksum out/words",
    ),
    "gzip": Program("gzip -kn words", ON_WORDS, prepare="rm -f words.gz", results="cksum words.gz"),
    "grep": Program("grep -rc word7 texts", {"texts/words": WORDS}),
    "find": Program("find texts -type f -size +1k", {"texts/a/words": WORDS, "texts/b": "b"}),
    "bash": Program(
        "bash job.sh",
        {"words": WORDS, "job.sh": 'lines=$(<words)\nwc -l <<< "$lines"\n'},
    ),
    "openssl": Program("openssl dgst -sha512 words", ON_WORDS),
    "gcc": Program(
        "gcc -c one.c",
        {"one.c": "int one(void) { return 1; }\n"},
        prepare="rm -f one.o",
        results="cksum one.o",
    ),
    "lighttpd": Program(
        "/usr/sbin/lighttpd -D -f lighttpd.conf",
        {"lighttpd.conf": LIGHTTPD, "www/index.html": "hello\n"},
        load=FETCH,
    ),
}


@dataclass(frozen=True)
class Outcome:
    is_same: bool  # whether its status, output and results under Gramine were the native ones
    warning: str  # what the forecast said first, if that was not its headline
    template: str
    details: str


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def try_template(machine, folder, program):
    port = _free_port()
    folder.mkdir()
    for name, text in program.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("PORT", port))
    command = shlex.split(program.command.replace("PORT", port))
    serving = []
    if program.load:
        load = f"{program.load.replace('PORT', port)} > {shlex.quote(str(folder / 'answers'))}"
        serving = ["--port", port, "--load", load]

    def shell(script):
        return machine.run(["sh", "-c", script], folder, emulated=False)

    def run(argv, *, emulated):
        shell(f"rm -f answers; {program.prepare}")
        if serving:
            once = ["record", "--once", "--timeout", "60", *serving]
            argv = [rig.SGXPROF, *once, "--", *argv]
        done = machine.run(argv, folder, emulated=emulated, timeout=120)
        output = shell("cat answers").stdout if serving else done.stdout
        return (done.returncode, output, shell(program.results).stdout), done.stderr

    native, errors = run(command, emulated=False)
    assert native[0] == 0 and any(native[1:]), errors
    shell(program.prepare)
    signed_template(machine, folder, *serving, "--", *command)
    report = machine.run([rig.SGXPROF, "explain", "run"], folder, emulated=False, check=True).stdout
    first = " ".join(report.partition("\n\n")[0].split())
    under_gramine, errors = run(["gramine-sgx", "app"], emulated=True)
    return Outcome(
        is_same=under_gramine == native,
        warning=first if first.startswith(("Expect it to fail", "The template will not")) else "",
        template=next(folder.glob("run/*.template")).read_text(),
        details=f"{str(native)[:300]}\n{str(under_gramine)[:300]}\n{errors[-1500:]}",
    )
