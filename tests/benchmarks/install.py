"""Each way to install, outside the checkout, and then the README's commands on a release build of
Gramine: make wheel, and python -m tests.benchmarks.install [PYTHON...]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .. import rig

COMMANDS = (
    "record -o {name} -- gramine-sgx python_scoring score.py",
    "explain {name}",
    "flame {name} --view ocalls --format folded",
)


def timed(run, *arguments, **options):
    start = time.monotonic()
    return run(*arguments, check=True, **options), time.monotonic() - start


def main(*pythons):
    dist = rig.ROOT / "dist"
    cases = [
        (python, "wheel", ["--find-links", dist, "--only-binary=sgxprof", "sgxprof"])
        for python in (sys.executable, *pythons)
    ]
    cases += [
        (sys.executable, "sdist", [next(dist.glob("*.tar.gz"))]),
        (sys.executable, "git", [f"git+file://{rig.ROOT}"]),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        stock = rig.Rig("release", scratch)
        folder = stock.example("python_scoring")
        for number, (python, kind, source) in enumerate(cases):
            tools = Path(scratch, name := f"{kind}{number}", "bin")
            subprocess.run([python, "-m", "venv", tools.parent], check=True)
            _, seconds = timed(
                subprocess.run, [tools / "pip", "install", "-q", *source], cwd=scratch
            )
            figures = [f"install {seconds:.0f} s"]
            for command in COMMANDS:
                argv = [tools / "sgxprof", *command.format(name=name).split()]
                done, seconds = timed(stock.run, argv, folder, knobs={"ROUND_TRIP_NS": 8000})
                assert argv[1] == "record" or "audit_log" in done.stdout
                figures.append(f"{argv[1]} {seconds:.1f} s")
            version = subprocess.check_output([python, "--version"], text=True).strip()
            print(f"{kind}, {version}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
