"""Whether the callers of malloc agree with heaptrack's, and Python's with memray's, in native runs.

Both of those see every allocation. A native caller is the innermost three functions that have names,
and one in Python is the innermost function. Shares are of the heap at its peak.
"""

import json
import re
import statistics
import sys
from collections import Counter

from sgxprof.core import Recording

from ... import rig
from ..targets import report

RUNS = 3
MOST_POINTS_APART = 5
# The two tools choose different aliases for glibc's first function, so that is left out too.
_UNNAMED = re.compile(r"0x[0-9a-f]+$|^\W|^$|^__libc_start_main")
_TABLE = (
    "create table t as with recursive n(i) as (select 1 union all select i + 1 from n limit 400000) "
    "select i, hex(randomblob(40)) as text from n; create index by_text on t(text)"
)
NATIVE = {
    "perl": ["perl", "-e", 'my %h; $h{"key$_"} = [$_, "x" x 100] for 1..200000'],
    "jq": ["jq", "-n", '[range(150000) | {id: ., name: "n\\(.)", tags: [., 1]}] | length'],
    "sqlite3": ["sqlite3", ":memory:", _TABLE],
    "xz": ["xz", "-6", "-T1", "-c", "/usr/bin/jq"],
}
# Each script leaves the work to Python's standard library or to numpy.
PYTHON = {
    "ast, json and pickle": """
import ast, json, pathlib, pickle, sysconfig
files = sorted(pathlib.Path(sysconfig.get_path("stdlib")).glob("*.py"))[:60]
texts = [file.read_text() for file in files]
trees = [ast.parse(text) for text in texts]
copies = [json.loads(json.dumps([text.splitlines() for text in texts])) for _ in range(4)]
packed = [bytes(pickle._dumps(texts)) for _ in range(4)]
""",
    "numpy": """
import numpy
table = numpy.ones((3000, 2000))
doubled = numpy.tile(table[:1000], 2)
found = numpy.unique(numpy.linspace(0, 1, 2_000_000))
""",
}


def _shares(sizes):
    total = sum(sizes.values())
    return {name: 100 * size / total for name, size in sizes.most_common()}


def _native_caller(functions):
    return " > ".join([name for name in functions if not _UNNAMED.search(name)][-3:])


def _python_caller(frames):
    functions = [frame.function for frame in frames if frame.language == "python"]
    return functions[-1].rpartition(".")[2] if functions else ""


def _sampled(machine, folder, argv, caller_of):
    """Returns the shares that each of several recordings gives."""
    found = []
    for run in range(RUNS):
        output = folder / f"run{run}"
        record = [rig.SGXPROF, "record", "--memory", "--passes=memory", "-o", output, "--", *argv]
        machine.run(record, folder, emulated=False, check=True, errors="replace")
        profile, sizes = Recording.load(output).memory_profile(), Counter()
        snapshots = [process.peak for process in profile.processes if process.peak]
        for held in max(snapshots, key=lambda peak: peak.total_bytes).allocations:
            sizes[caller_of([profile.frames[index] for index in held.frames])] += held.bytes
        found.append(_shares(sizes))
    return found


def _compare(what, exact, runs):
    first = list(exact)[:3]
    apart = [max(abs(run.get(name, 0) - exact[name]) for name in first) for run in runs]
    same = sum(set(list(run)[:3]) == set(first) for run in runs)
    shares = ", ".join(f"{exact[name]:.1f}%" for name in first)
    figure = (
        f"the same first three ({shares}) in {same} of {len(runs)} runs, "
        f"at most {statistics.median(apart):.1f} points apart"
    )
    is_met = same > len(runs) / 2 and statistics.median(apart) <= MOST_POINTS_APART
    report(what, figure, f"the same, within {MOST_POINTS_APART} points", is_met)
    if not is_met:
        for found in (exact, runs[0]):
            print(json.dumps(dict(list(found.items())[:5]), indent=1), file=sys.stderr)


def heaptrack(machine, scratch):
    for name, argv in NATIVE.items():
        folder = scratch / f"heaptrack-{name}"
        folder.mkdir()
        options = {"emulated": False, "check": True, "errors": "replace"}
        machine.run(["heaptrack", "-o", "exact", *argv], folder, **options)
        printing = ["heaptrack_print", "--flamegraph-cost-type=peak", "-F", "folded"]
        machine.run([*printing, *folder.glob("exact.*")], folder, **options)
        sizes = Counter()
        for line in (folder / "folded").read_text().splitlines():
            stack, _, size = line.rpartition(" ")
            functions = [frame.partition(" (")[0] for frame in stack.split(";")]
            sizes[_native_caller(functions)] += int(size)
        runs = _sampled(
            machine, folder, argv, lambda frames: _native_caller(f.function for f in frames)
        )
        _compare(f"{name}, beside heaptrack", _shares(sizes), runs)


def memray(machine, scratch):
    from memray import AllocatorType, FileReader

    for name, script in PYTHON.items():
        folder = scratch / f"memray-{name.split(',')[0]}"
        folder.mkdir()
        (folder / "script.py").write_text(script)
        # Python's own allocator takes small objects from mappings, which are not malloc's.
        python = ["env", "PYTHONMALLOC=malloc", "OPENBLAS_NUM_THREADS=1", sys.executable]
        tracking = [*python, "-m", "memray", "run", "-q", "-o", "exact", "script.py"]
        machine.run(tracking, folder, emulated=False, check=True)
        sizes = Counter()
        for held in FileReader(folder / "exact").get_high_watermark_allocation_records():
            if held.allocator != AllocatorType.MMAP:
                stack = held.stack_trace(max_stacks=1)
                sizes[stack[0][0] if stack else ""] += held.size
        runs = _sampled(machine, folder, [*python, "script.py"], _python_caller)
        _compare(f"Python with {name}, beside memray", _shares(sizes), runs)


PARTS = (heaptrack, memray)
