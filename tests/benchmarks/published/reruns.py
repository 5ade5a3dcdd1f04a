"""Records the programs of the published runs natively, with `sgxprof record`, at a small size.

Only the events of one operation are wanted, such as the OCALLs of a request. A server is recorded
under load. Any other program is recorded at two sizes, whose difference leaves its start out.
"""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from sgxprof.core import Recording
from sgxprof.core.units import MIB
from tests import rig

KVTEST = rig.ROOT / "build/kvtest/kvtest"
REDIS_PORT, MEMCACHED_PORT, HTTP_PORT = 16389, 11321, 18090
REQUESTS = 10_000
LIGHTTPD_CONF = f"""
server.document-root = var.CWD + "/www"
server.bind = "127.0.0.1"
server.port = {HTTP_PORT}
server.event-handler = "select"
"""
NGINX_CONF = f"""
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 768; }}
http {{
    sendfile on;
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {{ listen 127.0.0.1:{HTTP_PORT}; root www; }}
}}
"""


@dataclass(frozen=True)
class Rerun:
    """What `recording` has beyond `smaller`, if there is one, is the work of so many operations."""

    recording: Recording
    operations: float
    smaller: Recording | None = None


def record(folder, command, *, options=(), manifest=None, name="recording"):
    if manifest:
        (folder / "app.manifest").write_text(f'libos.entrypoint = "{command[0]}"\n{manifest}\n')
        options = [*options, "--manifest", "app.manifest"]
    argv = [rig.SGXPROF, "record", "--passes", "timing,trace", "--repeat", 1, "--yes", "-o", name]
    done = subprocess.run(
        list(map(str, [*argv, *options, "--", *command])),
        cwd=folder,
        env=os.environ | {"XDG_DATA_HOME": str(folder / "data")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert not done.returncode, done.stderr
    return Recording.load(folder / name)


def served(folder, command, *, port, load):
    options = ["--port", port, "--load", load, "--requests", REQUESTS]
    return Rerun(record(folder, command, options=options), operations=REQUESTS)


def kvtest(folder, *, options=(), tmpfs=False):
    (folder / "db").mkdir()
    database = folder / "db/test.db"
    sizes = ["--count", "20k", "--size", "4k", "--variance", "2k"]
    subprocess.run([KVTEST, "init", database, *sizes], check=True)
    manifest = 'sgx.enclave_size = "4G"\nsgx.allowed_files = ["file:db/"]'
    if tmpfs:
        manifest = (
            f'sgx.enclave_size = "4G"\nfs.mounts = [{{type = "tmpfs", path = "{folder}/db"}}]'
        )
    # The database has a 25th of the source's rows, and so gets a 25th of its cache of 1,000 pages.
    options = ["--cache-size", 40, *options]
    counts = (2000, 6000)
    smaller, larger = (
        record(
            folder,
            [KVTEST, "run", database, "--count", count, *options],
            manifest=manifest,
            name=f"count-{count}",
        )
        for count in counts
    )
    database.unlink()
    return Rerun(larger, operations=counts[1] - counts[0], smaller=smaller)


def redis(folder, *, test):
    command = ["redis-server", "--bind", "127.0.0.1", "--port", REDIS_PORT, "--save", ""]
    load = f"redis-benchmark -q -p {REDIS_PORT} -t {test} -n {REQUESTS}"
    return served(folder, command, port=REDIS_PORT, load=load)


def memcached(folder, *, threads):
    command = ["memcached", "-l", "127.0.0.1", "-p", MEMCACHED_PORT, "-t", threads, "-u", "nobody"]
    client = Path(__file__).with_name("memcached_load.py")
    load = f"{sys.executable} {client} {MEMCACHED_PORT} {REQUESTS}"
    return served(folder, command, port=MEMCACHED_PORT, load=load)


def web_server(folder, command, *, size_bytes, clients):
    (folder / "www").mkdir()
    (folder / "www/page.html").write_bytes(bytes(size_bytes))
    load = f"ab -q -k -n {REQUESTS} -c {clients} http://127.0.0.1:{HTTP_PORT}/page.html"
    return served(folder, command, port=HTTP_PORT, load=load)


def lighttpd(folder, **load):
    (folder / "lighttpd.conf").write_text(LIGHTTPD_CONF)
    return web_server(folder, ["/usr/sbin/lighttpd", "-D", "-f", "lighttpd.conf"], **load)


def nginx(folder, **load):
    (folder / "nginx.conf").write_text(NGINX_CONF)
    command = ["/usr/sbin/nginx", "-p", folder, "-e", "stderr", "-c", "nginx.conf"]
    return web_server(folder, command, **load)


def _by_kib_of_file(folder, command, manifest):
    (folder / "files").mkdir()
    recordings = []
    for size_mib in (1, 17):
        (folder / "files/data").write_bytes(bytes(size_mib * MIB))
        recordings.append(record(folder, command, manifest=manifest, name=f"mib-{size_mib}"))
    return Rerun(recordings[1], operations=16 * 1024, smaller=recordings[0])


def open_trusted_file(folder):
    command = ["/bin/dd", "if=files/data", "count=0"]
    return _by_kib_of_file(folder, command, 'sgx.trusted_files = ["file:files/data"]')


def read_encrypted_file(folder, *, size_bytes):
    command = ["/bin/dd", "if=files/data", "of=/dev/null", f"bs={size_bytes}"]
    mount = f'fs.mounts = [{{type = "encrypted", path = "{folder}/files", uri = "file:files"}}]'
    return _by_kib_of_file(folder, command, mount)


def fork_and_exec(folder, *, enclave_size):
    command = ["/bin/sh", "-c", "/bin/true; exit"]
    manifest = f'sgx.enclave_size = "{enclave_size}"'
    return Rerun(record(folder, command, manifest=manifest), operations=1)
