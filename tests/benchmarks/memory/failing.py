"""Whether the first advice for a program that fails for memory makes it run, and in how much."""

import sys
import time

from sgxprof.core.units import manifest_size, parse_size

from ... import memory_failures
from ...memory_failures import FURTHER, INNOCENT, SHORT, SIZE
from ..targets import report

# Gramine loads a program at a random address, so a manifest works only if all these starts do.
STARTS = 5


def _set_ups(machine, folder, shortages):
    names = set(sys.argv[1:]) & {*SHORT, *FURTHER, *INNOCENT}
    for name, shortage in shortages.items():
        if names and name not in names:
            continue
        if memory_failures.lacks_compiler(shortage):
            report(f"out of memory: {name}", f"needs {shortage.compiler}", met=False)
        else:
            yield name, shortage, memory_failures.set_up(machine, shortage, folder / name)


def _works(set_up):
    command = ["gramine-sgx", "app", *set_up.arguments]
    return all(set_up.machine.run(command, set_up.folder).returncode == 0 for _ in range(STARTS))


def _works_in(set_up, size_bytes):
    set_up.template = set_up.template.changed({SIZE: manifest_size(size_bytes)})
    set_up.sign()
    return _works(set_up)


def _judge(name, shortage, set_up):
    """Follows the report. It returns whether that cured the program, and whether the size is apt."""
    started = time.monotonic()
    _, text = set_up.record("before")
    took_s = time.monotonic() - started
    failed = set_up.result("before").get("failed", {"set": {}})
    unsaid = [words for words in shortage.says if words not in text]
    if name == "leak":
        is_cured, is_apt = not unsaid and not failed["set"], True
        figure = text.partition("\n")[0]
    else:
        set_up.follow(text)
        is_cured = _works(set_up)
        size_bytes = parse_size(set_up.template.find(SIZE))
        figure = ", ".join(f"{key} = {value}" for key, value in failed["set"].items())
        # The size may be the next above the smallest, so it is too large if a quarter of it works.
        is_apt = SIZE not in failed["set"] or not _works_in(set_up, size_bytes // 4)
    problems = [f"does not say {words}" for words in unsaid]
    problems += [] if is_cured else ["does not cure it"]
    problems += [] if is_apt else ["too large"]
    report(
        f"out of memory: {name}", f"{figure} ({took_s:.0f} s)", ", ".join(problems), not problems
    )
    return is_cured, is_apt


def failing(machine, folder):
    verdicts = [_judge(*each) for each in _set_ups(machine, folder, SHORT)]
    cured = sum(is_cured for is_cured, _ in verdicts)
    apt = sum(is_apt for _, is_apt in verdicts)
    count = len(verdicts)
    report("cured, or the leak named", f"{cured} of {count}", "9 of 10", cured >= 0.9 * count)
    report("sizes that are the smallest or the next", f"{apt} of {count}", "all", apt == count)


def failing_further(machine, folder):
    for each in _set_ups(machine, folder, FURTHER):
        _judge(*each)
    for name, _, set_up in _set_ups(machine, folder, INNOCENT):
        _, text = set_up.record("run")
        is_spared = text.startswith("Failed. ") and "refused" not in text
        report(f"fails otherwise: {name}", text.partition("\n")[0], "no cause", is_spared)


PARTS = (failing, failing_further)
