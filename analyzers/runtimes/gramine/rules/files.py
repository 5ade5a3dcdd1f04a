"""Advice on trusted and encrypted data."""

from collections.abc import Iterator

from .....core.units import format_time
from ....advice.context import place, total
from ....advice.fewer_calls import OF_OPENING, main_file
from ....budget import culprits
from ....budget.files import by_file, short_path
from ....causes import (
    crypto,
    startup,
)
from ....observations.samples import count
from ....observations.uses import Account, Weighted
from ....result import Advice
from .context import GramineAdviceContext


def _excess(own: float, other: float) -> float:
    return max(1 - other / own, 0) if own else 1


def _chunks(case: GramineAdviceContext, account: Account) -> float:
    """The OCALLs that bring data. Opening takes others too, which hash nothing."""
    rows = case.stacks(account)
    opening = count(row for row in rows if row.ocall in OF_OPENING)
    return case.events(account) * (1 - opening / (count(rows) or 1))


def _caching(case: GramineAdviceContext, function: str, shares: Weighted, seconds: float) -> Advice:
    path = main_file([row for row, _ in shares])
    return Advice(
        "cache_trusted_file",
        "crypto",
        f"Read {short_path(path) or 'the trusted file'} once and keep it in memory"
        f"{place(next(iter(culprits.of(shares)), None))}: each read, however small, hashes the "
        "16 KiB around it again.",
        saving_s=seconds,
        evidence=case.because(crypto.TRUSTED_READS),
        price="the file takes enclave memory.",
        function=function or None,
    )


def trusted_files(case: GramineAdviceContext) -> Iterator[Advice]:
    """A file is hashed when it is opened, and again as it is read. Only the excess can be saved."""
    opened, read = _chunks(case, crypto.FIRST_HASHING), _chunks(case, crypto.TRUSTED_READS)
    by_function = case.by_function(crypto.TRUSTED_READS)
    for function, shares in by_function.items():
        if (function or not case.languages) and (seconds := total(shares) * _excess(read, opened)):
            yield _caching(case, function, shares, seconds)
    if seconds := case.seconds(crypto.FIRST_HASHING) * _excess(opened, read):
        listing = ", and so does a stat or listing its folder" if case.version >= (1, 8) else ""
        yield Advice(
            "large_trusted_files",
            "crypto",
            "Split large trusted files, or move them to an encrypted mount: the first open"
            f"{case.where(crypto.FIRST_HASHING)} hashes a whole file{listing}.",
            saving_s=seconds,
            evidence=case.because(crypto.FIRST_HASHING),
            price="an encrypted mount needs a key, and is slower to read in full.",
        )


def large_at_start(case: GramineAdviceContext) -> Iterator[Advice]:
    """How much smaller a file can get is not known, so nothing is promised."""
    path, shares = next(iter(by_file(case.shares(startup.HASHING)).items()), ("", ()))
    if not case.is_large(total(shares)):
        return
    name = short_path(path)
    way = (
        "Leave out the modules that the program does not need, with jdeps and jlink"
        if "java" in case.languages and name == "modules"
        else "Strip it, or build it without what the program does not need"
    )
    yield Advice(
        "large_at_start",
        "startup",
        f"{name} is hashed in full at each start, which takes {format_time(total(shares))}. {way}.",
        evidence=case.because(startup.HASHING),
    )


def encryption(case: GramineAdviceContext) -> Iterator[Advice]:
    if seconds := case.seconds(crypto.ENCRYPTED_FILES):
        yield Advice(
            "encrypted_files",
            "crypto",
            f"Move less data through encrypted files{case.where(crypto.ENCRYPTED_FILES)}: "
            "keep what need not persist on a tmpfs mount, and keep files open.",
            saving_s=seconds,
            evidence=case.because(crypto.ENCRYPTED_FILES),
            price="tmpfs takes enclave memory, and is lost at exit.",
        )
    if seconds := case.seconds(crypto.PIPES):
        yield Advice(
            "pipes",
            "crypto",
            f"Pass data in memory rather than through a pipe{case.where(crypto.PIPES)}: "
            "Gramine sends it through TLS, even within one process.",
            saving_s=seconds,
            evidence=case.because(crypto.PIPES),
        )


def python_bytecode(case: GramineAdviceContext) -> Iterator[Advice]:
    seconds = case.seconds(startup.RECOMPILING)
    is_python = "python" in case.manifest.get("libos.entrypoint", "")
    if seconds or (is_python and not case.profiled):
        yield Advice(
            "python_pyc",
            "startup",
            "Compile Python's modules so that file times do not matter, then sign again: python3 "
            "-m compileall -f --invalidation-mode unchecked-hash DIR, for each folder of modules "
            "in the manifest. Gramine reports every time as 0, so ordinary .pyc files are rejected.",
            saving_s=seconds or None,
            evidence=case.because(startup.RECOMPILING) or "the entry point is Python",
            price="an edited .py file has no effect until it is compiled again.",
        )
