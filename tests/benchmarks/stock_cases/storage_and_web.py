"""Debian's SQLite, nginx, lighttpd, Redis and memcached, each as it comes."""

import sys
from functools import partial

from ...rig import ROOT
from ..stock import Setup, pasted

PAGE = "A page of about the size of Debian's own.\n" * 15


def lines_from(pieces, prefix):
    return [line for piece in pieces if piece["id"].startswith(prefix) for line in pasted(piece)]


def sqlite(pieces, *, is_encrypted):
    inserts = "INSERT INTO t VALUES (hex(randomblob(8)), hex(randomblob(40)));\n" * 20
    script = [
        *lines_from(pieces, "sqlite_"),
        "DROP TABLE IF EXISTS t; CREATE TABLE t (key, value); CREATE INDEX i ON t (key);",
        f"BEGIN;\n{inserts}COMMIT;\n" * 600,
    ]
    return Setup(
        ["/usr/bin/sqlite3", "-bail", "data/a.db", ".read job.sql"],
        files={"job.sql": "\n".join(script)},
        is_encrypted=is_encrypted,
        keys={"sgx.enclave_size": "64M"},
    )


def nginx(pieces, *, workers=2, in_force=()):
    lines = [*in_force, *lines_from(pieces, "nginx_")]
    log = "access_log @/data/access.log"
    log += "".join(f" {line}" for line in lines if "buffer=" in line)
    directives = [line for line in lines if line.endswith(";")]
    if not any(line.startswith("sendfile") for line in directives):
        directives.append("sendfile on;")
    temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    directives += [f"{kind}_temp_path /var/tmp/{kind};" for kind in temporary]
    configuration = f"""daemon off; worker_processes {workers}; pid /var/tmp/nginx.pid;
        events {{ worker_connections 768; }}
        http {{
            tcp_nopush on; {log}; {" ".join(directives)}
            server {{ listen 127.0.0.1:18471; root @/www; }}
        }}"""
    return Setup(
        ["/usr/sbin/nginx", "-e", "stderr", "-c", "@/nginx.conf"],
        files={"nginx.conf": configuration, "www/index.html": PAGE},
        port=18471,
        load="ab -q -k -n 16000 -c 8 http://127.0.0.1:18471/index.html",
    )


def lighttpd(pieces):
    configuration = [
        'server.document-root = "@/www"',
        'server.bind = "127.0.0.1"',
        "server.port = 18472",
        "server.max-fds = 512",
        *lines_from(pieces, "lighttpd_"),
    ]
    return Setup(
        ["/usr/sbin/lighttpd", "-D", "-f", "@/lighttpd.conf"],
        files={"lighttpd.conf": "\n".join(configuration) + "\n", "www/index.html": PAGE},
        port=18472,
        load="ab -q -k -n 15000 -c 8 http://127.0.0.1:18472/index.html",
    )


def redis(pieces):
    batching = " ".join(lines_from(pieces, "redis_pipeline")).removeprefix("redis-benchmark")
    return Setup(
        ["/usr/bin/redis-server", "--bind", "127.0.0.1", "--port", "18473", "--dir", "/var/tmp"],
        keys={"sgx.enclave_size": "512M", "sgx.max_threads": 12},
        port=18473,
        load=f"redis-benchmark -p 18473 -t set,get -n 10000 {batching}",
    )


def memcached(pieces):
    (batch,) = lines_from(pieces, "memcached_batches") or ["1"]
    return Setup(
        ["/usr/bin/memcached", "-l", "127.0.0.1", "-p", "18474"],
        keys={
            "sgx.enclave_size": "512M",
            "sgx.max_threads": 16,
            "loader.env.MALLOC_ARENA_MAX": "1",
            "sys.fds.limit": 2048,
        },
        port=18474,
        load=f"{sys.executable} {ROOT}/examples/memcached/load.py 18474 12800 {batch}",
        options=["--requests=12800"],
    )


CASES = {
    "sqlite": partial(sqlite, is_encrypted=False),
    "sqlite_encrypted": partial(sqlite, is_encrypted=True),
    "nginx": nginx,
    # The first two pieces have been followed here, and the load has a core of its own.
    "nginx_tuned": partial(
        nginx, workers=1, in_force=["open_file_cache max=500;", "sendfile off;"]
    ),
    "lighttpd": lighttpd,
    "redis": redis,
    "memcached": memcached,
}
