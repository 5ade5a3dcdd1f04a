"""Advice on making fewer of the program's own OCALLs and system calls."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from ...core.probed import FURTHER_FILES
from ...core.units import KIB, format_size
from ..budget import culprits
from ..budget.files import short_path
from ..causes import (
    emulation,
    libos,
    transitions,
)
from ..observations.samples import Samples
from ..observations.samples import count as count_of
from ..observations.uses import Weighted
from ..result import Advice
from .context import AdviceContext, Wanted, place, total

_BUFFER_BYTES = 64 * KIB
_SMALL_BYTES = 16 * KIB
_MOSTLY = 0.8
_NOTABLE = 0.1  # of a function's saving, for a further change to be named
# A function with a smaller share of the OCALLs is advised on with the rest, since a piece of its own
# would be dropped as not worth it.
_OWN_PIECE = 0.001
_LARGE_PIECE = 0.05  # so is one that makes a single kind, up to this share
_REOPENED = 10  # Gramine opens a file a few times for one open by the program
OF_OPENING = ("open", "fstat", "close")  # the OCALLs that each open takes
# Each open file has locks, for which Gramine may map a page of the host's and unmap it again.
_OPENING, _FOR_LOCKS = (2, 3, 257), ("mmap_untrusted", "munmap_untrusted")
_BESIDE_ACCEPT = ("accept", "setsockopt", "fionread", "fsetnonblock", "shutdown", "close")
# read, write, open, close, fstat, lseek, ioctl, pread, pwrite, readv, writev, fcntl, epoll_ctl,
# openat, newfstatat and statx, by their numbers.
_FILE_CALLS = frozenset({0, 1, 2, 3, 5, 8, 16, 17, 18, 19, 20, 72, 233, 257, 262, 332})
_SERVING = (emulation.SYSCALL, libos.OTHER, libos.LOCKS, libos.POINTER_CHECKS)
_VERBS = {
    "write": "writes",
    "pwrite": "writes",
    "send": "sends",
    "read": "reads",
    "pread": "reads",
    "recv": "receives",
}


def _where(rows: list[Samples]) -> str:
    culprit = next(iter(culprits.among(rows)), None)
    elsewhere = " and elsewhere" if culprit and culprit.share < _MOSTLY else ""
    return (text := place(culprit)) and text + elsewhere


def _kinds(rows: list[Samples]) -> Counter[str]:
    kinds: dict[str, int] = defaultdict(int)
    for row in rows:
        kinds[row.ocall or "unknown"] += row.count
    return Counter(kinds)


def main_file(rows: list[Samples]) -> str:
    """The one that most of them use, if there is one."""
    files = Counter[str]()
    for row in rows:
        files[row.stack.file] += row.count
    path, count = next(iter(files.most_common(1)), ("", 0))
    return path if count >= _MOSTLY * files.total() and not path.startswith("[") else ""


def opens_of(case: AdviceContext, path: str, sampled: int) -> int:
    """The probe's exact count, unless other functions open the file too."""
    exact = next((use.opens for use in case.observations.files if use.path == path), 0)
    return exact if 0 < _MOSTLY * exact <= sampled else sampled


def _reopening(
    case: AdviceContext, kinds: Counter[str], rows: list[Samples], each_s: float
) -> Advice:
    """`kinds` are those that it would save."""
    if path := main_file(rows):
        times = opens_of(case, path, kinds["open"])
        remedy = (
            "read it once, and keep what it holds" if _is_reread(case, path) else "keep it open"
        )
        text = f"{short_path(path)} is reopened {times:,} times{_where(rows)}: {remedy}."
    else:
        text = (
            f"Keep the data in fewer, larger files{_where(rows)}: it opens many different ones, "
            "and each takes three OCALLs."
            if _are_different_files(case, rows)
            else f"Open files less often{_where(rows)}: each time takes three OCALLs, and a file "
            "that is missing is looked for again."
        )
        files = [use for use in case.observations.files if not use.path.startswith("[")]
        if not files or any(use.written_bytes for use in files):
            text += " Scratch files can go on a tmpfs mount, which makes none."
    because = f"{kinds.total():,} open, fstat and close OCALLs"
    return Advice(
        "keep_files_open", "transitions", text, {}, each_s * kinds.total(), evidence=because
    )


def _are_different_files(case: AdviceContext, rows: list[Samples]) -> bool:
    """Whether the opens are mostly of files that are not opened again."""
    seldom = {use.path for use in case.observations.files if use.opens < _REOPENED}
    named = [row for row in rows if row.stack.file != FURTHER_FILES]
    return count_of(row for row in named if row.stack.file in seldom) > _MOSTLY * count_of(named)


def _is_reread(case: AdviceContext, path: str) -> bool:
    uses = (use for use in case.observations.files if use.path == path and use.opens >= _REOPENED)
    return any(use.read_bytes and not use.written_bytes for use in uses)


def _for_opening(case: AdviceContext, kinds: Counter[str], rows: list[Samples]) -> Counter[str]:
    path = main_file([row for row in rows if row.ocall == "open"])
    # Sockets are closed too.
    saved = Counter({kind: min(kinds[kind], kinds["open"]) for kind in OF_OPENING})
    saved |= _kinds(
        [row for row in rows if row.stack.syscall in _OPENING and row.ocall in _FOR_LOCKS]
    )
    if _is_reread(case, path):
        saved |= _kinds([row for row in rows if row.stack.file == path])
    return saved


def _batching(kind: str, count: int, rows: list[Samples], each_s: float) -> Advice:
    where, because = _where(rows), f"{count:,} {kind} OCALLs"
    # A size of 0 is one that was not seen.
    sized = [row for row in rows if row.stack.request_bytes]
    mean_bytes = sum(row.stack.request_bytes for row in sized) / (count_of(sized) or 1)
    if kind not in _VERBS or mean_bytes >= _SMALL_BYTES:
        text = f"Make fewer {kind} calls{where}: each is an OCALL."
        return Advice("fewer_calls", "transitions", text, {}, each_s * count, evidence=because)
    size = f": they average {format_size(mean_bytes)}" if sized else ", if they are small"
    way = "to" if _VERBS[kind] in ("writes", "sends") else "of"
    file = f" {way} {short_path(path)}" if (path := main_file(rows)) else ""
    return Advice(
        "batch_io",
        "transitions",
        f"Batch the {_VERBS[kind]}{file}{where}{size}.",
        saving_s=each_s * count * (1 - mean_bytes / _BUFFER_BYTES),
        evidence=because,
        price="data waits in a buffer, and a crash loses it."
        if _VERBS[kind] in ("writes", "sends")
        else "a buffer.",
    )


def _by_kind(
    case: AdviceContext, kinds: Counter[str], rows: list[Samples], each_s: float
) -> Iterator[Advice]:
    def of(*wanted: str) -> list[Samples]:
        return [row for row in rows if row.ocall in wanted]

    done = {*OF_OPENING, "unknown"}
    if kinds["open"]:
        yield _reopening(case, saved := _for_opening(case, kinds, rows), of("open"), each_s)
        done |= {kind for kind in saved if saved[kind] >= _MOSTLY * kinds[kind]}
    if case.observations.program.in_load and kinds["accept"]:
        done |= set(_BESIDE_ACCEPT)
        count = kinds["accept"] + sum(
            row.count for row in of(*_BESIDE_ACCEPT[1:]) if "[" in row.stack.file
        )
        yield Advice(
            "keep_alive",
            "transitions",
            f"Have clients keep their connections open: each new one{_where(of('accept'))} "
            "takes several OCALLs.",
            saving_s=each_s * count,
            evidence=f"{kinds['accept']:,} accept OCALLs",
            price="an idle connection keeps a descriptor.",
        )
    if case.observations.program.in_load and (count := kinds["send"] + kinds["recv"]):
        done |= {"send", "recv"}
        yield Advice(
            "pipeline",
            "transitions",
            "Have clients send requests in batches (pipelining): each receive and each "
            f"send{_where(of('send', 'recv'))} is an OCALL.",
            saving_s=each_s * count,
            evidence=f"{count:,} send and recv OCALLs",
            price="a request waits for its batch.",
        )
    for kind in sorted(kinds.keys() - done):
        yield _batching(kind, kinds[kind], of(kind), each_s)


def _joined(pieces: list[Advice], where: str) -> Advice | None:
    """The changes to one function, as one. None if a single change is nearly all of it."""
    pieces = sorted(pieces, key=lambda piece: -(piece.saving_s or 0))
    whole_s = sum(piece.saving_s or 0 for piece in pieces)
    notable = [piece for piece in pieces if (piece.saving_s or 0) >= _NOTABLE * whole_s]
    if len(notable) < 2 or any(piece.id in ("pipeline", "keep_alive") for piece in notable):
        return None
    return replace(
        notable[0],
        text=" ".join([notable[0].text, *(piece.text.replace(where, "") for piece in notable[1:])]),
        saving_s=sum(piece.saving_s or 0 for piece in notable),
        evidence="; ".join(piece.evidence for piece in notable),
        price=next((piece.price for piece in notable if piece.price), ""),
    )


def ocalls(case: AdviceContext) -> Iterator[Advice]:
    """A function that makes several kinds gets one piece, since it is mended in one go."""
    rows, seconds = case.stacks(transitions.OCALLS), case.seconds(transitions.OCALLS)
    counted = case.observations.tally.by_kind.items()
    # Without stacks, the kinds that other accounts pay for are all that can be left out.
    kinds = _kinds(rows) or Counter(
        {
            kind: n
            for kind, n in counted
            if kind != "gettime" and kind not in case.observations.tally.debug_kinds
        }
    )
    if not (seconds and kinds.total()):
        return
    each_s, serving = seconds / kinds.total(), _serving_files(case)
    by_function: dict[str, list[Samples]] = defaultdict(list)

    def is_clients(row: Samples) -> bool:
        return case.observations.program.in_load and row.ocall in ("send", "recv")

    for row in rows:
        own_frame = None if is_clients(row) else row.changeable
        by_function[own_frame.function if own_frame else ""].append(row)
    rest = by_function.pop("", [])
    for function, own in by_function.items():
        made = _kinds(own)
        share = made.total() / kinds.total()
        if share < (_OWN_PIECE if len(made) > 1 else _LARGE_PIECE) or not _where(own):
            rest += own
            continue
        on_files = count_of(row for row in own if row.stack.syscall in _FILE_CALLS)
        further_s = total(serving.get(function, ())) / made.total() * bool(on_files)
        pieces = list(_by_kind(case, made, own, each_s + further_s))
        if (joined := _joined(pieces, _where(own))) or share >= _LARGE_PIECE:
            yield from (replace(one, function=function) for one in ([joined] if joined else pieces))
        else:
            rest += own
    if case.languages:  # what has no function of the user's is the runtime's own business
        rest = [row for row in rest if row.changeable or is_clients(row)]
    yield from _by_kind(case, _kinds(rest) if rows else kinds, rest, each_s)


def _serving_files(case: AdviceContext) -> dict[str, Weighted]:
    """The traps and the LibOS's work that go with a function's OCALLs on files, and go away with them."""
    rows = case.stacks(transitions.OCALLS)
    users = {r.changeable.function for r in rows if r.changeable and r.stack.syscall in _FILE_CALLS}
    return {
        function: [part for part in shares if part[0].stack.syscall in _FILE_CALLS]
        for function, shares in case.by_function(*_SERVING).items()
        if function in users
    }


def without_files(case: AdviceContext, *wanted: Wanted) -> Iterator[tuple[str, Weighted]]:
    """By function, less what the advice on its OCALLs covers."""
    covered = {row for shares in _serving_files(case).values() for row, _ in shares}
    for function, shares in case.by_function(*wanted).items():
        if function and (left := [part for part in shares if part[0] not in covered]):
            yield function, left


def system_calls(case: AdviceContext) -> Iterator[Advice]:
    """Those that the LibOS serves by itself, for each function that makes them."""
    whole_s = case.seconds(libos.OTHER, libos.LOCKS)
    for function, shares in without_files(case, libos.OTHER, libos.LOCKS):
        calls: dict[str, float] = defaultdict(float)
        for row, seconds in shares:
            calls[row.syscall or "system"] += seconds
        call, seconds = max(calls, key=calls.__getitem__), total(shares)
        yield Advice(
            "fewer_syscalls",
            "libos",
            f"Make fewer {call if calls[call] > seconds / 2 else 'system'} calls"
            f"{_where([row for row, _ in shares])}, or keep their results: Gramine has work to do "
            "for each, inside the enclave.",
            saving_s=seconds,
            evidence=f"{seconds / whole_s:.0%} of the time in the rest of Gramine serves these calls",
            function=function,
        )
