"""Stored recordings of format 2 open whole."""

import gzip
import json

import msgspec
import pytest

from sgxprof.core import Recording
from sgxprof.core.notes import Note

from ..goldens import FORMAT_1, FORMAT_2

RECORDINGS = sorted(path.parent.name for path in FORMAT_2.glob("*/recording.json"))


def within(stored, read):
    """Whether nothing was lost. Later fields may come after a row's, or beside an object's."""
    if isinstance(stored, dict):
        return all(key in read and within(value, read[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) <= len(read) and all(map(within, stored, read))
    return stored == read


@pytest.mark.parametrize("name", RECORDINGS)
def test_format_2_opens_whole(name):
    loaded = Recording.load(FORMAT_2 / name)
    facts = loaded.facts
    parts = {"recording.json": facts, "trace.json.gz": loaded.trace()}
    parts["memory.json.gz"] = loaded.memory_profile()
    parts |= {
        f"stacks/{profile_name}.json.gz": loaded.profile(profile_name)
        for profile_name in facts.profiles
    }
    parts |= {f"timelines/{run}.json.gz": loaded.timeline_of(run) for run in facts.timelines}
    paths = {str(path.relative_to(loaded.path)): path for path in loaded.path.rglob("*.json*")}
    assert paths.keys() == {part for part, value in parts.items() if value}
    for part, path in paths.items():
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert within(json.loads(data), json.loads(msgspec.json.encode(parts[part]))), part


@pytest.mark.parametrize("name", ["native", "transitions"])
def test_both_formats_give_one_explanation(cli, monkeypatch, name):
    monkeypatch.chdir(FORMAT_1)
    old = cli("explain", name, "--format=json").json
    monkeypatch.chdir(FORMAT_2)
    assert cli("explain", name, "--format=json").json == old


def test_a_stored_memory_profile_names_the_planted_owners(cli):
    memory = cli("explain", FORMAT_2 / "memory", "--format=json").json["memory"]
    found = [
        (owner["kind"], owner["bytes"] >> 20, [item["function"] for item in owner["culprits"]][:1])
        for owner in memory["owners"]
    ]
    assert found[0][:2] == ("arena", 64)
    assert found[1] == ("mapping", 32 + 16 + 2, ["map"])
    assert sum(owner["bytes"] for owner in memory["owners"]) == memory["peak_bytes"]


def test_what_only_format_2_can_hold(cli):
    loaded = Recording.load(FORMAT_2 / "timeline")
    (run,) = loaded.facts.timelines
    assert [(source.kind, source.run) for source in loaded.facts.profiles.values()] == [
        ("time", run),
        ("calls", run),
    ]
    profile, timeline = loaded.profile("watch-time"), loaded.timeline_of(run)
    (sampled,), (faults,) = timeline.named("time"), timeline.named("faults")
    assert profile.frames_of(profile.stacks[sampled.stack])[-1].language == "python"
    assert profile.warnings == [Note(kind="stripped", values=("libjob.so",))]
    assert (faults.steps, faults.amounts) == ([0, 2], [20, 3])
    assert set(loaded.stacks["pass"]) == {"watch"}
    result = cli("explain", loaded.path, "--format=json").json
    assert (result["runtime"], result["causes"][0]["id"]) == ("other", "transitions")
