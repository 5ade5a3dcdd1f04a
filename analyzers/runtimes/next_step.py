"""The `record` command to try next: the user's own options, and what was missing from them."""

import shlex

from ...core.facts import Facts
from ...core.secrets import REDACTED, command_text
from ..observations import evidence

_OF_A_DEBUG_BUILD = {"time", "calls", "call_kinds"}
_BASELINES = ("native", "native_profile")
_PLACEHOLDERS = ("CMD", "SIZE")
_FEWEST_REPEATS = 10
_USUAL_COMMANDS = {"occlum": "occlum run APP", "sgx-sdk": "./APP", "sgx": "COMMAND"}
_NARROWING = "--passes"


def given(facts: Facts) -> dict[str, str]:
    """Where the options were not stored, those that the recording shows."""
    if facts.options is not None:
        return facts.options
    shown = {
        "--emulate": "" if facts.forecast else None,
        "--debug-gramine": "PREFIX" if _is_release(facts) and _has_stacks(facts) else None,
        "--native": command_text(facts.native_command) or None,
        "--timeout": "S" if any(run.stopped == "timeout" for run in facts.runs) else None,
        "--load": "CMD" if facts.window == "load" and evidence.can_be_repeated(facts) else None,
    }
    return {flag: value for flag, value in shown.items() if value is not None}


def _is_release(facts: Facts) -> bool:
    return facts.gramine.build == "release"


def _has_stacks(facts: Facts) -> bool:
    return not _OF_A_DEBUG_BUILD.isdisjoint(source.kind for source in facts.profiles.values())


def _spell(options: dict[str, str], command: str) -> str:
    words = ["sgxprof record"]
    for flag, value in options.items():
        words += [flag, "'CMD'" if value == "CMD" else shlex.quote(value)] if value else [flag]
    line = " ".join(words if "--pid" in options else [*words, "--", command])
    if REDACTED in line:
        return f"{line}  # put your own words in place of {REDACTED}"
    return line


def again(facts: Facts, changes: dict[str, str]) -> str:
    """The same recording, with these options."""
    usual = _USUAL_COMMANDS.get(facts.runtime, "gramine-sgx APP")
    return _spell(given(facts) | changes, command_text(facts.command) or usual)


def from_the_host(facts: Facts, wanted: dict[str, str]) -> str:
    """For a runtime that sgxprof cannot see into."""
    missing = {flag: value for flag, value in wanted.items() if flag not in given(facts)}
    if missing or (
        not evidence.can_be_repeated(facts) and not any(run.syscalls for run in facts.runs)
    ):
        return again(facts, missing)
    return "the runtime's own profiler, since sgxprof sees it only from the host"


def fuller(facts: Facts, wanted: dict[str, str], needs_sgx: bool = False) -> str:
    """A recording of the program in an enclave, with every pass and these options. Where that is
    what was just run, it is what kept the passes from giving their evidence."""
    before = given(facts)
    in_gramine = facts.runtime == "gramine-sgx" and bool(facts.command)
    dropped = [_NARROWING, "--once", "--manifest", "--pid", *["--emulate"] * needs_sgx]
    if _NARROWING in before and before.get("--repeat") == "1":  # as --once used to be stored
        dropped.append("--repeat")
    options = {flag: value for flag, value in before.items() if flag not in dropped}
    options |= {f: v for f, v in wanted.items() if v not in _PLACEHOLDERS or f not in options}
    lacks_probe = any(skip.pass_name == "probe" for skip in facts.skipped)
    if lacks_probe and _is_release(facts) and not _has_stacks(facts):
        options.setdefault("--debug-gramine", "PREFIX")
    if facts.runtime == "native" and facts.command:
        options["--native"] = command_text(facts.command)
    # One that was made before there was a probe gains by being made again.
    is_current = lacks_probe or not _is_release(facts) or _has_stacks(facts)
    is_current |= any(run.probe for run in facts.runs)
    if (
        options == before
        and in_gramine
        and evidence.can_be_repeated(facts)
        and facts.options is not None
        and is_current
    ):
        skips = (s for s in facts.skipped if (s.pass_name in _BASELINES) == ("--native" in wanted))
        remedy = next((skip.remedy for skip in skips if skip.remedy), None)
        return remedy or "Give the program more work: this run was too short to show it."
    command = command_text(facts.command) if in_gramine else "gramine-sgx APP"
    return "on a machine with SGX, " * needs_sgx + _spell(options, command)


def more_repeats(facts: Facts) -> int:
    """Enough to narrow an interval noticeably."""
    return max(_FEWEST_REPEATS, 2 * sum(run.role == "timed" for run in facts.runs))
