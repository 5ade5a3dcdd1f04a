"""Each language's example in a release build: the planted function, its file and the hot spot."""

from collections import Counter

import pytest

from sgxprof.core.stacks import GRAMINE_OWNERS

from ..enclaves import newest
from ..runtimes import needs

pytestmark = pytest.mark.optional
SMALL = {"loader.env.MALLOC_ARENA_MAX": "1", "sgx.enclave_size": "1G"}
SMALL_JVM = "-Xmx96m -XX:CompressedClassSpaceSize=32m -XX:ReservedCodeCacheSize=32m"
# After about 100,000 entries, JDK 17 would compile `main` anew, and take riskScore's code for its own.
MAIN_STAYS_INTERPRETED = "-XX:-UseOnStackReplacement"
LOAD = ("--port", "18391", "--load", "ab -q -k -n 3000 -c 2 http://127.0.0.1:18391/")


# These languages' stacks are slow to read, so few ticks get one. So the runs must not be short.
@pytest.mark.parametrize(
    ("example", "arguments", "changes", "planted", "file", "hot"),
    [
        ("python_scoring", "score.py 20000", {}, "audit_log", "audit.log", "featurize"),
        pytest.param(
            "java_ledger",
            f"{SMALL_JVM} {MAIN_STAYS_INTERPRETED} -cp classes Ledger 250000",
            SMALL,
            "Ledger.appendJournal",
            "journal.csv",
            "Ledger.riskScore",
            marks=needs("javac"),
        ),
        pytest.param(
            "node_etl",
            "etl.js 50000",
            SMALL | {"sgx.enclave_size": "2G"},
            "appendAudit",
            "audit.log",
            "scoreRow",
            marks=needs("node"),
        ),
        pytest.param(
            "go_quotes",
            "18391",
            {},
            "main.loadRates",
            "rates.json",
            "main.signQuote",
            marks=[needs("go"), pytest.mark.packages("apache2-utils")],
        ),
        pytest.param(
            "rust_csv", "20000", {}, "main::emit_row", "rows.csv", None, marks=needs("rustc")
        ),
    ],
    ids=["python", "java", "node", "go", "rust"],
)
def test_the_planted_function_is_named(release, example, arguments, changes, planted, file, hot):
    folder = release.example(example, changes=changes)
    options = ["--passes=stacks", "--repeat=1"]
    if example == "go_quotes":
        options += LOAD
    command = ["gramine-sgx", example, *arguments.split()]
    done = release.record(folder, *options, "--", *command, knobs={"ROUND_TRIP_NS": 8000})
    assert "Exception ignored" not in done.stderr
    result = release.explain(folder)
    causes = {cause["id"]: cause for cause in result["causes"]}
    cause = causes["emulation" if example == "go_quotes" else "transitions"]
    assert cause["culprits"][0]["function"] == planted
    (piece,) = (piece for piece in result["advice"] if piece["function"] == planted)
    assert planted in piece["text"] and file in piece["text"]
    (use,) = (use for use in result["files"] if use["path"].endswith(file))
    assert use["culprits"][0]["function"] == planted
    assert any("the copy that gave" in text for text in result["warnings"]) == bool(changes)

    profile, own = newest(folder).profile("stacks-time"), Counter()
    for stack in profile.stacks if hot else ():
        frames = profile.frames_of(stack)
        users = [frame.function for frame in frames if frame.language and not frame.package]
        if users and frames[-1].owner not in GRAMINE_OWNERS and users[-1] != "<module>":
            own[users[-1]] += stack.samples
    assert max(own, key=own.get, default=None) == hot
