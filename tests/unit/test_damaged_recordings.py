"""A recording that was edited gives a report or a clear error, in every command."""

import random
import shutil
from pathlib import Path

import pytest

from sgxprof.analyzers import explanation

from .. import damage

FORMATS = Path(__file__).parents[1] / "formats"
UNFORESEEN = "could not be analysed"


def copy_of(name):
    return Path(shutil.copytree(FORMATS / name, "edited"))


def no_samples(profile):
    for stack in profile["stacks"]:
        stack[1] = 0


def amounts(value):
    def change(timeline):
        for track in timeline["tracks"]:
            track[5] = [value] * len(track[5])

    return change


def huge_bin(facts):
    for calls in facts["runs"][0]["probe"]["lanes"][0]["calls"].values():
        calls["bins"] = {"99999": 1}


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("stacks/stacks-time.json.gz", lambda profile: profile.update(stuck=[[[99999], 1]])),
        ("stacks/stacks-time.json.gz", lambda profile: profile.update(stacks=[[[0], -5]])),
        ("stacks/stacks-time.json.gz", no_samples),
        ("timelines/3.json.gz", amounts(1e308)),
        ("timelines/3.json.gz", amounts(-1)),
        ("timelines/3.json.gz", lambda timeline: timeline.update(builds=[[0, 99999]])),
        ("recording.json", huge_bin),
        ("recording.json", lambda facts: facts["runs"][0].update(wall_s=1e308)),
        ("recording.json", lambda facts: facts["runs"][0].update(faults=10**400)),
    ],
)
def test_an_impossible_value_is_refused_with_its_file(cli, file, change):
    path = copy_of("2/sdk") / file
    data = damage.read(path)
    change(data)
    damage.write(path, data)
    done = cli("explain", "edited", "-o", "report.html")
    assert done.status == 1
    assert f"{path} is damaged" in done.err


@pytest.mark.parametrize("seed", range(16))
def test_a_random_edit_gives_a_report_or_is_refused(cli, seed):
    chance = random.Random(seed)
    name = chance.choice(["2/sdk", "2/native", "2/timeline", "1/server"])
    what = damage.edit(copy_of(name), chance)
    for command, *options in [*chance.sample(damage.COMMANDS, 2), ("diff", FORMATS / name)]:
        done = cli(command, "edited", *options)
        assert UNFORESEEN not in done.err, what
        assert done.status == 0 or done.err.startswith("sgxprof: "), what


def test_a_failure_that_no_check_foresaw_names_its_place_and_the_next_step(cli, monkeypatch):
    monkeypatch.setattr(explanation.stuck, "find", lambda _: 1 / 0)
    done = cli("explain", FORMATS / "2/sdk")
    assert done.status == 1
    assert UNFORESEEN in done.err and "ZeroDivisionError" in done.err and "line" in done.err
