"""Gives advice on the time that Gramine spends hashing and encrypting a program's data.

A trusted file is one whose hash is in the manifest. Gramine hashes all of it when it is first
opened, and hashes each 16 KiB chunk again whenever that is read. It also encrypts the files of
encrypted mounts, and all that goes through a pipe. The `price` of a piece of advice is what the
user gives up by following it.
"""

from collections import defaultdict
from collections.abc import Iterator

from .....core.units import format_time
from ....advice.context import location_of, main_culprit_of, total_seconds
from ....advice.ocall_remedies import OCALLS_OF_OPENING, main_file
from ....advice.packaged import packaged_name
from ....advice.programs import path_of, syscall_of, well_known_names
from ....budget.files import by_file, short_path
from ....causes import crypto, startup
from ....observations.samples import Samples, count
from ....observations.uses import Account
from ....result import Advice
from .context import GramineAdviceContext


def _hashed_chunks(context: GramineAdviceContext, account: Account) -> float:
    """Counts the chunks of trusted files that an account hashed, by the OCALLs that fetch them."""
    rows = context.rows(account)
    # The account also has the OCALLs that open the files, and those bring no data.
    opening_ocalls = count(row for row in rows if row.ocall in OCALLS_OF_OPENING)
    return context.event_count(account) * (1 - opening_ocalls / (count(rows) or 1))


def _avoidable_share(context: GramineAdviceContext, account: Account, *, needed: Account) -> float:
    """Returns the share of one account's hashing that exceeds the hashing in another.

    A file that is read once in full is hashed as much at its opening as by its reads, and neither
    can be avoided. Only what one has beyond the other can be saved.
    """
    chunks = _hashed_chunks(context, account)
    if not chunks:
        return 1
    return max(1 - _hashed_chunks(context, needed) / chunks, 0)


def reread_trusted_files(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises caching a trusted file, for each function that has the same data hashed again."""
    share = _avoidable_share(context, crypto.TRUSTED_READS, needed=crypto.FIRST_HASHING)
    for function, seconds_by_stack in context.seconds_by_function(crypto.TRUSTED_READS).items():
        saving_s = total_seconds(seconds_by_stack) * share
        # The user cannot change the reads that a language's runtime makes for itself.
        if not saving_s or (context.languages and not function):
            continue
        path = main_file([row for row, _ in seconds_by_stack])
        location = location_of(main_culprit_of(seconds_by_stack))
        yield Advice(
            id="cache_trusted_file",
            cause="crypto",
            text=f"Read {short_path(path) or 'the trusted file'} once and keep it in memory"
            f"{location}: each read, however small, hashes the 16 KiB around it again.",
            saving_s=saving_s,
            evidence=context.evidence(crypto.TRUSTED_READS),
            price="the file takes enclave memory.",
            function=function or None,
        )


def large_trusted_files(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises splitting trusted files, if much more of them is hashed than is ever read."""
    share = _avoidable_share(context, crypto.FIRST_HASHING, needed=crypto.TRUSTED_READS)
    saving_s = context.seconds(crypto.FIRST_HASHING) * share
    if not saving_s:
        return
    text = (
        "Split large trusted files, or move them to an encrypted mount: the first open"
        f"{context.location(crypto.FIRST_HASHING)} hashes a whole file"
    )
    if context.version >= (1, 8):
        text += ", and so does a stat or listing its folder"
    yield Advice(
        id="large_trusted_files",
        cause="crypto",
        text=f"{text}.",
        saving_s=saving_s,
        evidence=context.evidence(crypto.FIRST_HASHING),
        price="an encrypted mount needs a key, and is slower to read in full.",
    )


def large_at_start(context: GramineAdviceContext) -> Iterator[Advice]:
    """Names the file that takes longest to hash during start-up, if that is long.

    How much smaller the file can get is not known, so no saving is promised.
    """
    files_longest_first = by_file(context.seconds_by_stack(startup.HASHING))
    if not files_longest_first:
        return
    path = next(iter(files_longest_first))
    seconds = total_seconds(files_longest_first[path])
    if not context.is_large(seconds):
        return
    name = short_path(path)
    if "java" in context.languages and name == "modules":
        remedy = "Leave out the modules that the program does not need, with jdeps and jlink"
    else:
        remedy = "Strip it, or build it without what the program does not need"
    yield Advice(
        id="large_at_start",
        cause="startup",
        text=f"{name} is hashed in full at each start, which takes {format_time(seconds)}. "
        f"{remedy}.",
        evidence=context.evidence(startup.HASHING),
    )


def encrypted_files(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises a tmpfs mount for the encrypted file that costs most, and promises its share alone.

    Files that the program deletes again need not persist, so they count together. A well-known
    program's files are left to its own settings.
    """
    users_part = context.without(_is_of_well_known_program)
    seconds_by_stack = users_part.seconds_by_stack(crypto.ENCRYPTED_FILES)
    if not users_part.seconds(crypto.ENCRYPTED_FILES):
        return
    seconds_by_path: dict[str, float] = defaultdict(float)
    for row, seconds in seconds_by_stack:
        if (path := path_of(row)) and not path.startswith("["):
            seconds_by_path[path] += seconds
    paths = sorted(seconds_by_path, key=lambda path: -seconds_by_path[path])
    rows = (row for charge in context.budget.charges for row, _ in charge.rows)
    deleted_paths = {path_of(row) for row in rows if syscall_of(row) in ("unlink", "unlinkat")}
    scratch = [path for path in paths if path in deleted_paths]
    scratch_s = sum(seconds_by_path[path] for path in scratch)

    saving_s = None
    if scratch and scratch_s >= seconds_by_path[paths[0]]:
        others = " and the like" if len(scratch) > 1 else ""
        text = (
            f"Keep {short_path(scratch[0])}{others} on a tmpfs mount: it is deleted again anyway."
        )
        saving_s = scratch_s
    elif paths:
        text = (
            f"If {short_path(paths[0])} need not persist, keep it on a tmpfs mount: Gramine "
            "encrypts all that is written to it, and decrypts all that is read."
        )
        saving_s = seconds_by_path[paths[0]]
    else:
        text = (
            f"Move less data through encrypted files{users_part.location(crypto.ENCRYPTED_FILES)}: "
            "keep what need not persist on a tmpfs mount, and keep files open."
        )
    yield Advice(
        id="encrypted_files",
        cause="crypto",
        text=text,
        saving_s=saving_s,
        evidence=context.evidence(crypto.ENCRYPTED_FILES),
        price="tmpfs takes enclave memory, and is lost at exit.",
    )


def _is_of_well_known_program(row: Samples) -> bool:
    return packaged_name(row) in well_known_names()


def pipes(context: GramineAdviceContext) -> Iterator[Advice]:
    if seconds := context.seconds(crypto.PIPES):
        yield Advice(
            id="pipes",
            cause="crypto",
            text=f"Pass data in memory rather than through a pipe{context.location(crypto.PIPES)}: "
            "Gramine sends it through TLS, even within one process.",
            saving_s=seconds,
            evidence=context.evidence(crypto.PIPES),
        )


def python_bytecode(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises .pyc files that ignore file times, or Python compiles its modules at each start."""
    seconds = context.seconds(startup.RECOMPILING)
    is_python = "python" in context.manifest.get("libos.entrypoint", "")
    # A server has imported its modules before its load begins.
    may_import = is_python and not context.observations.program.in_load
    if seconds or (may_import and not context.has_time_samples):
        yield Advice(
            id="python_pyc",
            cause="startup",
            text="Compile Python's modules so that file times do not matter, then sign again: "
            "python3 -m compileall -f --invalidation-mode unchecked-hash DIR, for each folder of "
            "modules in the manifest. Gramine reports every time as 0, so ordinary .pyc files are "
            "rejected.",
            saving_s=seconds or None,
            evidence=context.evidence(startup.RECOMPILING) or "the entry point is Python",
            price="an edited .py file has no effect until it is compiled again.",
            command="python3 -m compileall -f --invalidation-mode unchecked-hash DIR",
        )
