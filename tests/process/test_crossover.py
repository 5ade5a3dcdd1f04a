"""The study of a port against a shim names a crossover only where two sweeps have measured one."""

import subprocess
import sys

import msgspec
import pytest

from sgxprof.analyzers.sweep.result import PrintedFigure, Sweep, SweepPoint

from ..rig import ROOT

STEPS = (16, 64, 256, 1024)
SCRIPT = ROOT / "examples/port_or_shim/crossover.py"


def save(folder, times_s, *, start_s, is_forecast=False):
    points = [
        SweepPoint(
            parameters={"steps": str(steps)},
            status=0,
            wall_s=start_s + time_s,
            low_s=start_s + time_s - 0.05,
            high_s=start_s + time_s + 0.05,
            is_forecast=is_forecast,
            figures={
                "rounds_s": PrintedFigure(sgx=time_s, native=1),
                "calls": PrintedFigure(sgx=25_600_000 / steps, native=None),
            },
        )
        if time_s
        else SweepPoint(parameters={"steps": str(steps)}, status=1, reason="It failed.")
        for steps, time_s in zip(STEPS, times_s, strict=True)
    ]
    folder.mkdir()
    (folder / "sweep.json").write_bytes(
        msgspec.json.encode(Sweep(points=points, best=None, knees=[]))
    )


def compare(folder):
    command = [sys.executable, SCRIPT, folder / "port", folder / "shim"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("port_s", "expected"),
    [
        ((8, 4, 2, 1), "between 64 and 256 steps per call, which is between 100,000 and 50,000 "),
        ((8, 2.95, 2, 1), "between 16 and 256 steps"),
        ((8, None, 2, 1), "between 16 and 256 steps"),
        ((8, 4, 3.05, 2.95), "The port is clearly faster at no point."),
        ((2, 2, 2, 1), "The shim is clearly faster at no point."),
        ((8, 2, 4, 1), "cross more than once"),
    ],
)
def test_the_crossover_leaves_out_start_up_and_noise(tmp_path, port_s, expected):
    save(tmp_path / "port", port_s, start_s=0.1)
    save(tmp_path / "shim", (3, 3, 3, 3), start_s=10)
    assert expected in compare(tmp_path).stdout


def test_a_simulated_port_gives_no_crossover(tmp_path):
    save(tmp_path / "port", (8, 4, 2, 1), start_s=0, is_forecast=True)
    save(tmp_path / "shim", (3, 3, 3, 3), start_s=0)
    assert compare(tmp_path).stdout == (
        "The port did not run on SGX hardware, so no crossover was measured.\n"
    )


def test_a_missing_sweep_is_named(tmp_path):
    done = compare(tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith(f"{tmp_path / 'port'} has no sweep of this study")
