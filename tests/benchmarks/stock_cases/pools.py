"""Debian's FastAPI, gunicorn and MariaDB, each as it comes, and a thread pool in plain Python."""

import shlex
import subprocess
from functools import partial
from pathlib import Path

from ..stock import Setup, pasted

PYTHON = "/usr/bin/python3"
ONE_ARENA = {"loader.env.MALLOC_ARENA_MAX": "1"}
QUOTE = """
@app.get("/quote")
def quote():
    return {"cents": sum(range(100))}
"""
LOGGING_IN_A_POOL = """
import os
from concurrent.futures import ThreadPoolExecutor

def log_lines(number):
    log = os.open(f"/var/tmp/{number}", os.O_CREAT | os.O_WRONLY)
    for line in range(40000):
        os.pwrite(log, str(sum(range(line % 500))).encode(), 0)

with ThreadPoolExecutor(max_workers=4) as pool:
    list(pool.map(log_lines, range(4)))
"""


def pasted_from(pieces, advice_id):
    return [text for piece in pieces if piece["id"] == advice_id for text in pasted(piece)]


def python(arguments, *, source, keys, **details):
    asking = [PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))"]
    stdlib = Path(subprocess.check_output(asking, text=True).strip())
    linked = subprocess.check_output(["ldd", *stdlib.glob("lib-dynload/*.so")], text=True)
    names = {line.split()[0] for line in linked.splitlines() if "=> /" in line}
    libraries = [f"/usr/lib/x86_64-linux-gnu/{name}" for name in sorted(names)]
    room = {"sgx.enclave_size": "1G", "sgx.max_threads": 16, "sys.stack.size": "2M"}
    return Setup(
        [PYTHON, *arguments],
        files={"service.py": source},
        trusted=[f"{stdlib}/", "/usr/lib/python3/dist-packages/", *libraries],
        keys={"loader.env.HOME": "/", **room, **keys},
        **details,
    )


def fastapi(pieces, *, keys):
    keyword = next(iter(pasted_from(pieces, "async_handlers")), "def")
    return python(
        ["-m", "uvicorn", "--host", "127.0.0.1", "--port", "18481", "service:app"],
        source="from fastapi import FastAPI\napp = FastAPI()\n" + QUOTE.replace("def", keyword),
        keys=keys,
        port=18481,
        load="ab -q -c 8 -n 1000 http://127.0.0.1:18481/quote",
    )


def gunicorn(pieces, *, keys):
    options = shlex.split(next(iter(pasted_from(pieces, "gunicorn_threads")), "--threads 8"))
    return python(
        ["-m", "gunicorn", "--bind", "127.0.0.1:18482", *options, "service:app"],
        source="from flask import Flask\napp = Flask(__name__)\n" + QUOTE,
        keys=keys,
        port=18482,
        load="ab -q -c 8 -n 2000 http://127.0.0.1:18482/quote",
    )


def thread_pool(pieces):
    workers = next(iter(pasted_from(pieces, "python_threads")), "max_workers=4")
    return python(
        ["service.py"],
        source=LOGGING_IN_A_POOL.replace("max_workers=4", workers),
        keys=ONE_ARENA | {"sgx.enclave_size": "256M"},
    )


def mariadb(pieces, *, keys):
    configuration = [
        "[mariadbd]",
        "bind-address = 127.0.0.1",
        "port = 18483",
        "socket = /var/tmp/mariadb.sock",
        "pid-file = /var/tmp/mariadb.pid",
        "tmpdir = /var/tmp",
        "datadir = @/data",
        # The server does not start without this, as Gramine cannot reserve the default of 8 TiB.
        "innodb_buffer_pool_size_max = 128M",
        *pasted_from(pieces, "mariadb_flush"),
    ]
    user = "FLUSH PRIVILEGES;\nCREATE USER shop@'127.0.0.1';\nGRANT ALL ON shop.* TO shop@'127.0.0.1';\n"
    load = [
        *("mariadb-slap", "--no-defaults", "--host=127.0.0.1", "--port=18483", "--user=shop"),
        *("--create-schema=shop", "--concurrency=4", "--number-of-queries=8000", "--delimiter=;"),
        "--create=CREATE TABLE orders (id SERIAL PRIMARY KEY, note TEXT)",
        "--query=INSERT INTO orders (note) VALUES ('two');SELECT note FROM orders WHERE id = 1",
    ]
    return Setup(
        ["/usr/sbin/mariadbd", "--defaults-file=@/server.cnf"],
        files={"server.cnf": "\n".join(configuration) + "\n", "user.sql": user},
        trusted=["/usr/share/mysql/"],
        keys={"sgx.enclave_size": "2G", "sgx.max_threads": 40} | keys,
        prepare="mariadb-install-db --no-defaults --skip-test-db --datadir=@/data "
        "--extra-file=@/user.sql",
        port=18483,
        load=shlex.join(load),
    )


# A case with one arena is the program after the advice on malloc's arenas has been followed.
CASES = {
    "fastapi": partial(fastapi, keys={}),
    "fastapi_one_arena": partial(fastapi, keys=ONE_ARENA),
    "gunicorn": partial(gunicorn, keys={}),
    "gunicorn_one_arena": partial(gunicorn, keys=ONE_ARENA),
    "python_pool": thread_pool,
    "mariadb": partial(mariadb, keys={}),
    "mariadb_one_arena": partial(mariadb, keys=ONE_ARENA),
}
