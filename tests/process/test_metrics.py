"""Metrics without Gramine: finding other runtimes' processes, prices, and the text file."""

import contextlib
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sgxprof.collectors.host import enclaves, epc, machine
from sgxprof.collectors.monitoring.monitor import EnclaveMonitor
from sgxprof.core import storage
from sgxprof.core.facts import Calibration, Gramine
from sgxprof.core.statistics import Estimate
from sgxprof.core.units import MIB
from sgxprof.tools.workflows import calibrations

from ..monitoring import Scrape, fetch, local_server

TOP = ("top", "--format", "prometheus")
# For each line of input it maps the file, or drops the mapping. Then it answers.
MAPPER = """import mmap, sys
file, mapping = open(sys.argv[1], "r+b"), None
print(flush=True)
for line in sys.stdin:
    mapping = None if mapping else mmap.mmap(file.fileno(), 0)
    print(flush=True)
"""


def test_an_enclave_of_an_unknown_runtime_is_found_by_its_mapping(tmp_path, monkeypatch):
    """A plain file stands in for the SGX device."""
    device = tmp_path / "device"
    device.write_bytes(bytes(2 * MIB))
    monkeypatch.setattr(enclaves, "DEVICES", (str(device),))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    found = []
    with (
        subprocess.Popen([sys.executable, "-c", MAPPER, device], **pipes) as program,
        contextlib.closing(EnclaveMonitor({})) as monitor,
    ):
        for _ in range(3):
            program.stdout.readline()
            found.append([each for each in monitor.read().enclaves if each.pid == program.pid])
            program.stdin.write(b"\n")
        program.stdout.readline()
        started_s = psutil.Process(program.pid).create_time()
    before, (enclave,), after = found
    assert before == after == []
    assert (enclave.runtime, enclave.unreadable, enclave.size_bytes) == ("sgx", "runtime", 2 * MIB)
    assert enclave.program == Path(sys.executable).name
    assert enclave.started_s == pytest.approx(started_s, abs=2)
    assert enclave.totals.cpu_s > 0


def test_ksgxd_is_reported_while_it_is_there(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stand_in:
        monkeypatch.setattr(epc, "find_reclaimer", lambda: psutil.Process(stand_in.pid))
        with contextlib.closing(EnclaveMonitor({})) as monitor:
            assert monitor.read().ksgxd_cpu_s is not None
            stand_in.communicate()
            assert monitor.read().ksgxd_cpu_s is None


def store_calibration(path=None, *, runtime="gramine", **changes):
    this_machine = machine.describe()
    for name, value in changes.items():
        setattr(this_machine, name, value)
    calibration = Calibration(
        format=1,
        created=storage.timestamp(),
        machine=this_machine,
        gramine=Gramine(version="1.9", build="release"),
        runtime=runtime,
        costs={"ocall": Estimate.exact(7e-6)},
    )
    storage.write(path or calibrations.path_for(this_machine, calibration.gramine), calibration)


def test_this_machines_calibration_replaces_published_costs(cli):
    assert Scrape(cli(*TOP).data).value("unit_cost_seconds", event="ocall", basis="published")
    store_calibration()
    outcome = cli(*TOP, "--epc", "92M")
    last = Scrape(outcome.data)
    assert last.value("unit_cost_seconds", event="ocall", basis="calibrated") == 7e-6
    assert last.value("unit_cost_seconds", event="aex", basis="published")
    assert last.value("epc_size_bytes") == 92 * MIB
    assert outcome.err == ""
    named = Scrape(cli(*TOP, "--platform", "icelake").data)
    assert named.find("unit_cost_seconds", basis="calibrated") == []


def test_a_stale_calibration_gets_a_warning(cli):
    store_calibration(Path("old.json"), kernel="2.6")
    outcome = cli(*TOP, "--calibration", "old.json")
    assert outcome.status == 0
    assert "stale: kernel was 2.6" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((*TOP, "-o", "sgx.txt"), "End the name with .prom"),
        ((*TOP, "-o", "absent/sgx.prom"), "There is no folder absent"),
        ((*TOP, "--platform", "pentium"), "Choose from skylake"),
        ((*TOP, "--calibration", "absent.json"), "Cannot read absent.json"),
        ((*TOP, "--calibration", "sdk.json"), "made with Gramine"),
        (("top", "-o", "sgx.prom"), "need --format prometheus"),
    ],
)
def test_bad_options_are_refused(cli, arguments, said):
    store_calibration(Path("sdk.json"), runtime="sgx-sdk")
    outcome = cli(*arguments)
    assert outcome.status != 0
    assert said in outcome.err
    assert [path.name for path in Path().glob("[!.]*")] == ["sdk.json"]


def test_a_state_folder_that_cannot_be_made_is_named(cli, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", "file")
    assert "Set XDG_STATE_HOME" in cli(*TOP).err


def test_damaged_totals_are_replaced(cli):
    cli(*TOP)
    (path,) = Path(".state/sgxprof").glob("*.json")
    path.write_text('{"scope": 1')
    assert Scrape(cli(*TOP).data).value("enclaves") is not None
    assert "odometers" in path.read_text()


def test_a_reader_of_the_text_file_keeps_a_whole_one(cli):
    path = Path("sgx.prom")
    path.write_text("earlier 1\n")
    with path.open() as reader:
        outcome = cli(*TOP, "-o", path)
        assert reader.read() == "earlier 1\n"
    assert (outcome.status, outcome.out, outcome.err) == (0, "", "")
    assert Scrape(path.read_bytes()).value("enclaves") is not None
    assert list(Path().glob("*.prom*")) == [path]


@pytest.mark.packages("prometheus-node-exporter")
def test_node_exporter_serves_the_text_file(cli, tmp_path):
    cli(*TOP, "--epc", "92M", "-o", "sgx.prom")
    written = Scrape(Path("sgx.prom").read_bytes())
    options = ["--collector.disable-defaults", "--collector.textfile"]
    options.append(f"--collector.textfile.directory={tmp_path}")
    with local_server("prometheus-node-exporter", *options) as url:
        served = Scrape(fetch(f"{url}/metrics"))
    assert "\nnode_textfile_scrape_error 0\n" in served.text
    assert served.value("epc_size_bytes") == 92 * MIB
    ours = [sample for sample in served.samples if sample.name.startswith("sgxprof_")]
    assert len(ours) == len(written.samples)
