"""Words the `sgxprof record` command that the user should try next.

The command keeps the options that the user gave, and adds those that would bring the evidence that
is missing. Options are held as a dict from a flag to its value, which is "" for a plain flag. A pass
is one run of the program that collects some kind of evidence.
"""

import re
import shlex

from ...core.facts import Facts
from ...core.runtimes import RUNTIMES
from ...core.secrets import REDACTED, command_text
from ..observations import evidence

# Without the probe, which is sgxprof's preloaded library, these profiles need a debug build.
_ENCLAVE_PROFILES = {"time", "calls", "call_kinds"}
_NATIVE_PASSES = ("native", "native_profile")
# These values stand for something that the user has to fill in.
_PLACEHOLDERS = ("CMD", "SIZE")
_FEWEST_REPEATS = 10
_USUAL_COMMANDS = {"sgx": "COMMAND"} | {
    name: known.usual_command for name, known in RUNTIMES.items()
}
# These options keep passes from running.
_LIMITING_OPTIONS = ("--passes", "--once", "--manifest", "--pid")


def given_options(facts: Facts) -> dict[str, str]:
    """Return the options of `record`. Where they were not stored, infer them from the recording."""
    if facts.options is not None:
        return facts.options
    options = {}
    if facts.forecast:
        options["--emulate"] = ""
    if _is_release(facts) and _has_stacks(facts):
        options["--debug-gramine"] = "PREFIX"
    if facts.native_command:
        options["--native"] = command_text(facts.native_command)
    if any(run.stopped == "timeout" for run in facts.runs):
        options["--timeout"] = "S"
    if facts.window == "load" and evidence.can_be_repeated(facts):
        options["--load"] = "CMD"
    return options


def again(facts: Facts, changes: dict[str, str]) -> str:
    """Return the command that makes the same recording again, with these options changed."""
    command = command_text(facts.command) or _USUAL_COMMANDS.get(facts.runtime, "gramine-sgx APP")
    return _command_line(given_options(facts) | changes, command)


def again_with_default_passes(facts: Facts) -> str:
    """Return the command that makes the same recording, without the options that limit its runs."""
    given = given_options(facts)
    options = {flag: value for flag, value in given.items() if flag not in ("--passes", "--once")}
    return _command_line(options, command_text(facts.command))


def from_the_host(facts: Facts, wanted: dict[str, str]) -> str:
    """Return the next step for a runtime that sgxprof cannot see into."""
    given = given_options(facts)
    missing = {flag: value for flag, value in wanted.items() if flag not in given}
    has_syscalls = any(run.syscalls for run in facts.runs)
    if missing or (not evidence.can_be_repeated(facts) and not has_syscalls):
        return again(facts, missing)
    return "the runtime's own profiler, since sgxprof sees it only from the host"


def fuller(facts: Facts, wanted: dict[str, str], needs_sgx: bool = False) -> str:
    """Return the command that records the program under Gramine with every pass and these options.

    If that is the command that was just run, return what would let its passes succeed instead.
    """
    options = _options_for_every_pass(facts, wanted, needs_sgx=needs_sgx)
    ran_in_gramine = facts.runtime == "gramine-sgx" and bool(facts.command)
    if ran_in_gramine and options == facts.options and _would_give_the_same(facts):
        wants_native = "--native" in wanted
        for skipped in facts.skipped:
            if skipped.remedy and (skipped.pass_name in _NATIVE_PASSES) == wants_native:
                return skipped.remedy
        return "Give the program more work: this run was too short to show it."

    command = command_text(facts.command) if ran_in_gramine else "gramine-sgx APP"
    if needs_sgx:
        return f"on a machine with SGX, {_command_line(options, command)}"
    return _command_line(options, command)


def more_repeats(facts: Facts) -> int:
    """Return a number of repeats that narrows the interval of the time noticeably."""
    return max(_FEWEST_REPEATS, 2 * sum(run.role == "timed" for run in facts.runs))


def _options_for_every_pass(
    facts: Facts, wanted: dict[str, str], *, needs_sgx: bool
) -> dict[str, str]:
    given = given_options(facts)
    options = {flag: value for flag, value in given.items() if flag not in _LIMITING_OPTIONS}
    if needs_sgx:
        options.pop("--emulate", None)
    # Earlier releases stored --once as --passes with --repeat 1.
    if "--passes" in given and given.get("--repeat") == "1":
        del options["--repeat"]
    for flag, value in wanted.items():
        if flag not in options or value not in _PLACEHOLDERS:
            options[flag] = value
    if _probe_was_skipped(facts) and _is_release(facts) and not _has_stacks(facts):
        options.setdefault("--debug-gramine", "PREFIX")
    if facts.runtime == "native" and facts.command:
        options["--native"] = command_text(facts.command)
    return options


def _would_give_the_same(facts: Facts) -> bool:
    """Tell whether running the same command again would bring no new evidence.

    It would bring stacks to a recording of a release build that was made before there was a probe.
    """
    if not evidence.can_be_repeated(facts):
        return False
    knew_the_probe = _probe_was_skipped(facts) or any(run.probe for run in facts.runs)
    return knew_the_probe or not _is_release(facts) or _has_stacks(facts)


def _probe_was_skipped(facts: Facts) -> bool:
    return any(skipped.pass_name == "probe" for skipped in facts.skipped)


def _is_release(facts: Facts) -> bool:
    return facts.gramine.build == "release"


def _has_stacks(facts: Facts) -> bool:
    return any(source.kind in _ENCLAVE_PROFILES for source in facts.profiles.values())


def _command_line(options: dict[str, str], command: str) -> str:
    words = ["sgxprof record"]
    for flag, value in options.items():
        words.append(flag)
        if value == "CMD":
            # The quotes show that the user's command has to be one word.
            words.append("'CMD'")
        elif value:
            words.append(shlex.quote(value))
    if "--pid" not in options:
        words.append("--")
        # `record` starts no shell, so it takes `env` to set a variable of a pasted command.
        if re.match(r"'?\w+=", command):
            words.append("env")
        words.append(command)
    line = " ".join(words)
    if REDACTED in line:
        return f"{line}  # put your own words in place of {REDACTED}"
    return line
