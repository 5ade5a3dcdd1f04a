"""A forecast's table of memory, against that of the same program in Gramine under its template."""

import statistics
import subprocess
import sys

from sgxprof.core.units import MIB

from ... import rig
from ...enclaves import signed_template
from ..targets import report

RUNS = 3
NUMPY_JOB = """
import numpy
def load_matrix(): return numpy.ones((3000, 3000))
def load_names(): return [str(number) * 200 for number in range(30_000)]
matrix, names = load_matrix(), load_names()
"""


def _table(machine, folder, name, *command, emulated):
    argv = [rig.SGXPROF, "record", "-o", name, "--memory", "--passes=memory", "--", *command]
    machine.run(argv, folder, emulated=emulated, check=True)
    return machine.explain(folder, name)["memory"]


def _first_owner(memory):
    owner = memory["owners"][0]
    caller = owner["culprits"][0]["function"] if owner["culprits"] else ""
    return f"{owner['name']} ({caller}) {owner['bytes'] / MIB:.1f} MiB"


def forecast(machine, scratch):
    source = rig.ROOT / "tests/programs/native_memory.c"
    program = scratch / "native_memory"
    flags = ["-O1", "-g", "-pthread", "-fno-optimize-sibling-calls"]
    subprocess.run(["cc", *flags, "-o", program, source], check=True)
    script = scratch / "job.py"
    script.write_text(NUMPY_JOB)
    commands = {
        "mappings": [program],
        "threads": [program, "threads"],
        "realloc": [program, "realloc"],
        "numpy": [sys.executable, script],
    }
    for name, command in commands.items():
        folder = scratch / f"forecast-{name}"
        # With a manifest in its folder, a forecast would assume that and not the template.
        (folder / "native").mkdir(parents=True)
        signed_template(machine, folder, "--", *command)
        expected, found = [], []
        for run in range(RUNS):
            expected.append(_table(machine, folder / "native", f"{run}", *command, emulated=False))
            found.append(_table(machine, folder, f"{run}", "gramine-sgx", "app", emulated=True))
        forecast_bytes, true_bytes = (
            statistics.median(memory["peak_bytes"] for memory in tables)
            for tables in (expected, found)
        )
        error = forecast_bytes / true_bytes - 1
        figure = f"{forecast_bytes / MIB:.1f} against {true_bytes / MIB:.1f} MiB ({error:+.1%})"
        report(f"forecast of the peak: {name}", figure, "10%", abs(error) <= 0.1)
        report("its first owner", f"{_first_owner(expected[0])}; {_first_owner(found[0])}")


PARTS = (forecast,)
