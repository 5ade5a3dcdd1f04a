"""Scrapes metrics, and drives the enclaves that they are about, for tests and benchmarks."""

import contextlib
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from sgxprof.tools.reports import prometheus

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
