"""Scrapes metrics, and drives the enclaves that they are about, for tests and benchmarks."""

import contextlib
import json
import subprocess
import urllib.parse
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from sgxprof.tools.reports import prometheus

from .commands import free_port, wait_for
from .rig import ROOT

HANG_S = 60


class Scrape:
    """The text of one scrape. Other enclaves may run on the machine, so questions name a pid."""

    def __init__(self, text):
        self.text = text.decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    @classmethod
    def of(cls, reading):
        return cls(prometheus.render(reading))

    def find(self, name, **labels):
        wanted = {key: str(value) for key, value in labels.items()}.items()
        named = (sample for sample in self.samples if sample.name == f"sgxprof_{name}")
        return [sample for sample in named if wanted <= sample.labels.items()]

    def value(self, name, **labels):
        """The value of the only such sample, or None if there is none."""
        samples = self.find(name, **labels)
        assert len(samples) <= 1
        return samples[0].value if samples else None

    def names_of(self, pid):
        samples = (sample for sample in self.samples if sample.labels.get("pid") == str(pid))
        return {sample.name.removeprefix("sgxprof_") for sample in samples}


def promtool_complaints(text):
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True, timeout=HANG_S
    )
    return checked.stdout + checked.stderr + ("failed" if checked.returncode else "")


def fetch(url):
    """The body of a page on this machine, or None if its server is not ready."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), opener.open(url, timeout=HANG_S) as response:
        return response.read()
    return None


@contextlib.contextmanager
def local_server(program, *options):
    """Runs one of Prometheus's programs on the loopback interface, and yields its URL."""
    address = f"127.0.0.1:{free_port()}"
    argv = [program, f"--web.listen-address={address}", "--log.level=error", *options]
    with subprocess.Popen(argv) as process:
        try:
            wait_for(lambda: fetch(f"http://{address}/metrics"))
            yield f"http://{address}"
        finally:
            process.kill()


class Prometheus:
    def __init__(self, url):
        self._url = url

    def value(self, query, *, at_s=None):
        """The only result of a query, now or at a Unix time, or None if there is none."""
        parameters = {"query": query} | ({"time": at_s} if at_s else {})
        body = fetch(f"{self._url}/api/v1/query?{urllib.parse.urlencode(parameters)}")
        results = json.loads(body)["data"]["result"] if body else []
        assert len(results) <= 1
        return float(results[0]["value"][1]) if results else None


@contextlib.contextmanager
def real_prometheus(server, folder, *, interval):
    """Yields a Prometheus that has begun to scrape `sgxprof serve`, and has no other target."""
    job = {"job_name": "sgxprof", "static_configs": [{"targets": [server.url.split("//")[1]]}]}
    settings = folder / "prometheus.yml"
    settings.write_text(
        json.dumps({"global": {"scrape_interval": interval}, "scrape_configs": [job]})
    )
    options = [f"--config.file={settings}", f"--storage.tsdb.path={folder / 'series'}"]
    with local_server("prometheus", *options) as url:
        running = Prometheus(url)
        wait_for(lambda: running.value("up") == 1)
        yield running


def ledger_ocalls(path):
    """The emulator's count of each process's OCALLs, by pid."""
    counts = {}
    for process in map(json.loads, path.read_text().splitlines()):
        causes = process["causes"].items()
        counts[process["pid"]] = sum(v["count"] for name, v in causes if name.startswith("ocall"))
    return counts


def build_monitored(rig, *, size="64M"):
    """The folder of a production enclave with tests/programs/monitored.c."""
    source = (ROOT / "tests/programs/monitored.c").read_text()
    changes = {"sgx.debug": False, "sgx.enclave_size": size}
    return rig.example("monitored", source=source, changes=changes)


def take_steps(program, steps):
    for step in steps:
        program.stdin.write(step.encode())
        assert program.stdout.readline() == b"\n"


@contextlib.contextmanager
def monitored(rig, folder, *arguments, knobs=None):
    """Yields the running program, which ends when its input is closed."""
    argv = ["gramine-sgx", "monitored", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, cwd=folder, env=rig.environment(knobs), **pipes) as program:
        try:
            assert program.stdout.readline() == b"\n"
            yield program
            program.stdin.close()
            program.wait(HANG_S)
        finally:
            program.kill()
