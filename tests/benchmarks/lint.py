"""`lint` beside Gramine's own verdict: python -m tests.benchmarks.lint [COUNT [FIRST_SEED]]

With GRAMINE_SOURCE set to a checkout of Gramine 1.9, its own manifests are linted too.
"""

import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sgxprof.core.errors import SgxprofError

from .. import mutations, rig


def distinct(version, count, seed):
    found = {}
    while len(found) < count:
        edits, text = mutations.mutated(seed, version)
        found.setdefault(repr(edits), (seed, edits, text))
        seed += 1
    return found.values()


def prepared(version, count, first_seed):
    """Templates are expanded in a forked child, so this comes before any thread."""
    for seed, edits, text in distinct(version, count, first_seed):
        errors, fixed, is_stable = mutations.errors(text, version), None, True
        try:
            fixed = mutations.fix(text, version)
            is_stable = mutations.fix(fixed, version) == fixed
        except SgxprofError:
            pass
        yield f"seed {seed}: {edits}", text, errors, fixed, is_stable


def compare(build, cases, folder):
    judge, counts = mutations.Judge(rig.Rig(build, Path(folder, build))), Counter()
    for name, text, errors, fixed, is_stable in cases:
        refusal = judge.refusal(text)
        after = fixed and judge.refusal(fixed)
        faults = {
            "lint disagrees": bool(refusal) != bool(errors),
            "several findings": len(errors) > 1,
            "a fix is refused": bool(after),
            "a second fix differs": not is_stable,
        }
        counts.update({"mutations": 1, "refused by Gramine": bool(refusal), **faults})
        counts.update({"mended by --fix": bool(refusal and fixed and not after)})
        for fault in filter(faults.get, faults):
            print(
                f"{build}, {fault}, {name}\n    {after or refusal}\n    {[e.text for e in errors]}",
                flush=True,
            )
    return dict(counts)


def own_manifests(source):
    """Gramine's tests run all of these, and only those named init_fail are meant not to start."""
    paths = sorted(
        [
            *source.glob("CI-Examples/**/*.manifest.template"),
            *source.glob("libos/test/**/*manifest.template"),
        ]
    )
    wrong = {
        path.name: [error.text for error in errors]
        for path in paths
        if (errors := mutations.errors(path.read_text(), (1, 9)))
    }
    print(
        f"Of {len(paths)} of Gramine's own templates, lint finds an error in {len(wrong)}: {wrong}"
    )


def main(count="300", first_seed="0"):
    if source := os.environ.get("GRAMINE_SOURCE"):
        own_manifests(Path(source))
    builds = {"release": (1, 9)} | ({} if rig.missing_old() else {"old": (1, 7)})
    cases = {
        build: list(prepared(machine, int(count), int(first_seed)))
        for build, machine in builds.items()
    }
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        results = pool.map(lambda build: compare(build, cases[build], folder), builds)
        for version, counts in zip(builds.values(), results, strict=True):
            print("Gramine {}.{}:".format(*version), counts)


if __name__ == "__main__":
    main(*sys.argv[1:])
