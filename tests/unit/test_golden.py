"""What each command prints for stored inputs. A change to tests/golden/ needs a commit that says why.

`SGXPROF_GOLDEN=update pytest tests/unit/test_golden.py` writes the files again.
"""

import gzip
import json

import msgspec
import pytest

from sgxprof.core import Recording
from sgxprof.core.facts import Facts
from sgxprof.core.trace import Trace

from ..goldens import FORMAT_1, GOLDEN, check, flame_summary, rounded

RECORDINGS = sorted(path.parent.name for path in FORMAT_1.glob("*/recording.json"))
MANIFESTS = sorted((GOLDEN / "lint").glob("*.template"))


@pytest.fixture
def stored(monkeypatch):
    monkeypatch.chdir(FORMAT_1)


def as_format_1(value):
    """Back from today's form, so that whatever the upgrade lost would show."""
    data = json.loads(msgspec.json.encode(value))
    if isinstance(value, Facts):
        added = ("role", "traps_rdtsc")
        data["runs"] = [{k: v for k, v in run.items() if k not in added} for run in data["runs"]]
        data |= {
            "format": 1,
            "profiles": list(value.profiles),
            "trace": None,
        }
    if isinstance(value, Trace):
        data["profile"] = as_format_1(value.profile)
        for call in data["calls"]:
            del call[1][9:]
    else:
        data["warnings"] = list(map(str, value.warnings))
    if "frames" in data:
        data |= {
            name: [stored_stack[:9] for stored_stack in data[name]] for name in ("stacks", "stuck")
        }
        data["frames"] = [list(msgspec.structs.astuple(frame)[:6]) for frame in value.frames]
    return data


def without_blanks(data):
    return {k: without_blanks(v) if k == "profile" else v for k, v in data.items() if v}


@pytest.mark.parametrize("name", RECORDINGS)
def test_format_1_opens_whole(name):
    loaded = Recording.load(FORMAT_1 / name)
    parts = {"recording.json": loaded.facts, "trace.json.gz": loaded.trace()}
    parts |= {
        f"stacks/{profile_name}.json.gz": loaded.profile(profile_name)
        for profile_name in loaded.facts.profiles
    }
    for path in (*loaded.path.glob("*.json*"), *loaded.path.glob("stacks/*")):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        read = as_format_1(parts[str(path.relative_to(loaded.path))])
        stored = json.loads(data)
        if "runs" in stored:  # where a warning said it, the flag is now set too
            stored["emulated"] = stored.get("emulated") or "emulated hardware" in str(stored)
        assert without_blanks(read) == without_blanks(stored)


@pytest.mark.parametrize("name", RECORDINGS)
def test_explain(cli, stored, name):
    check(f"explain/{name}.txt", cli("explain", name).out)
    check(f"explain/{name}.json", rounded(cli("explain", name, "--format=json")))


@pytest.mark.parametrize("name", RECORDINGS)
def test_flame(cli, stored, name):
    check(f"flame/{name}.txt", flame_summary(cli, name, ("time", "ocalls", "traps")))


@pytest.mark.parametrize(
    "pair",
    [
        "transitions transitions",
        "transitions fixed",
        "fixed transitions",
        "server server_batched",
        "release emulated",
        "forecast native",
        "stopped malloc_arena",
    ],
)
def test_diff(cli, stored, pair):
    arguments = ("diff", *pair.split(), "--fail-over=time=10", "--fail-over=ocalls=5")
    outcome, name = cli(*arguments), pair.replace(" ", "-")
    check(f"diff/{name}.txt", f"{outcome.out}status {outcome.status}\n")
    check(f"diff/{name}.json", rounded(cli(*arguments, "--format=json")))


@pytest.mark.parametrize("path", MANIFESTS, ids=lambda path: path.name)
def test_lint(cli, path):
    text = "".join(
        f"== Gramine {version}\n" + cli("lint", path, "--gramine", version, "--threads=6").out
        for version in ("1.4", "1.7", "1.9")
    )
    check(f"lint/{path.name.partition('.')[0]}.txt", text)
