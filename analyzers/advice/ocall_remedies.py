"""Words the advice for each kind of OCALL: keep a file open, batch writes, pipeline requests.

An OCALL is a call from the enclave to the host, and costs microseconds. Its kind is a word such as
"open" or "pwrite". A row (`Samples`) is one distinct call stack with the number of OCALLs that were
made from it. In a row, a descriptor that is not a file has a name in brackets in place of a path.
"""

from collections import Counter
from collections.abc import Iterator

from ...core.probed import FURTHER_FILES
from ...core.units import KIB, format_size
from ..budget import culprits
from ..budget.files import short_path
from ..observations.samples import Samples
from ..observations.samples import count as count_samples
from ..result import Advice
from .context import AdviceContext, location_of

# Gramine makes these three OCALLs each time the program opens a file.
OCALLS_OF_OPENING = ("open", "fstat", "close")
# With this share of the calls, one function or one file is named as if it had them all.
_DOMINANT_SHARE = 0.8
# The saving from batching is worked out for a buffer of this size. Requests of a quarter of it or
# more have too little to gain.
_BUFFER_BYTES = 64 * KIB
_LARGE_REQUEST_BYTES = _BUFFER_BYTES // 4
# Gramine opens a file a few times for one open by the program, so fewer opens are no reopening.
_MIN_OPENS_OF_REOPENED_FILE = 10
# These are open, close and openat, by their numbers on x86-64.
_OPENING_SYSCALLS = (2, 3, 257)
# Each open file has locks, for which Gramine may map a page of the host's and unmap it again.
_OCALLS_FOR_FILE_LOCKS = ("mmap_untrusted", "munmap_untrusted")
# A server makes these OCALLs for each connection, besides accept.
OCALLS_OF_A_CONNECTION = ("setsockopt", "fionread", "fsetnonblock", "shutdown", "close")
# This allows for each of those twice.
_MOST_OCALLS_FOR_A_CONNECTION = 2 * len(OCALLS_OF_A_CONNECTION)
_NOUN_BY_BATCHABLE_KIND = {
    "write": "writes",
    "pwrite": "writes",
    "send": "sends",
    "read": "reads",
    "pread": "reads",
    "recv": "receives",
}


def location_of_rows(rows: list[Samples]) -> str:
    """Names the function that makes most of these calls, in words for a sentence, or returns ""."""
    culprit = next(iter(culprits.among(rows)), None)
    location = location_of(culprit)
    if culprit and location and culprit.share < _DOMINANT_SHARE:
        return f"{location} and elsewhere"
    return location


def count_by_kind(rows: list[Samples]) -> Counter[str]:
    counts = Counter[str]()
    for row in rows:
        counts[row.ocall or "unknown"] += row.count
    return counts


def main_file(rows: list[Samples]) -> str:
    """Returns the path of the file that nearly all of these calls use, or "" if there is none."""
    counts = Counter[str]()
    for row in rows:
        counts[row.stack.file] += row.count
    if not counts:
        return ""
    path, count = counts.most_common(1)[0]
    if count < _DOMINANT_SHARE * counts.total() or path.startswith("["):
        return ""
    return path


def advise(
    context: AdviceContext, *, counts: Counter[str], rows: list[Samples], each_s: float
) -> Iterator[Advice]:
    """Yields advice on a group of OCALLs, of which each costs `each_s` seconds.

    `counts` has their number by kind. `rows` has their stacks, and is empty if none were recorded.
    """
    handled_kinds = {*OCALLS_OF_OPENING, "unknown"}
    if counts["open"]:
        saved = _saved_by_keeping_open(context, counts, rows)
        yield _keep_files_open(context, saved=saved, rows=_of_kinds(rows, "open"), each_s=each_s)
        handled_kinds |= {kind for kind in saved if saved[kind] >= _DOMINANT_SHARE * counts[kind]}
    is_server = context.observations.program.in_load
    if is_server and counts["accept"]:
        handled_kinds |= {"accept", *OCALLS_OF_A_CONNECTION}
        yield _keep_connections_open(accepts=counts["accept"], rows=rows, each_s=each_s)
    if is_server and (count := counts["send"] + counts["recv"]):
        handled_kinds |= {"send", "recv"}
        yield _pipeline_requests(count=count, rows=_of_kinds(rows, "send", "recv"), each_s=each_s)
    for kind in sorted(counts.keys() - handled_kinds):
        yield _batch_calls(kind, count=counts[kind], rows=_of_kinds(rows, kind), each_s=each_s)


def _of_kinds(rows: list[Samples], *kinds: str) -> list[Samples]:
    return [row for row in rows if row.ocall in kinds]


def _saved_by_keeping_open(
    context: AdviceContext, counts: Counter[str], rows: list[Samples]
) -> Counter[str]:
    """Counts, by kind, the OCALLs that would go away if files were opened only once."""
    # Sockets are closed too, so no more closes are saved than there are opens.
    saved = Counter({kind: min(counts[kind], counts["open"]) for kind in OCALLS_OF_OPENING})
    for_locks = _of_kinds(rows, *_OCALLS_FOR_FILE_LOCKS)
    saved |= count_by_kind([row for row in for_locks if row.stack.syscall in _OPENING_SYSCALLS])
    path = main_file(_of_kinds(rows, "open"))
    if _is_only_reread(context, path):
        saved |= count_by_kind([row for row in rows if row.stack.file == path])
    return saved


def _is_only_reread(context: AdviceContext, path: str) -> bool:
    """Says whether a file is opened and read again and again, and is never written."""
    return any(
        use.read_bytes and not use.written_bytes
        for use in context.observations.files
        if use.path == path and use.opens >= _MIN_OPENS_OF_REOPENED_FILE
    )


def _opens_different_files(context: AdviceContext, rows: list[Samples]) -> bool:
    """Says whether the opens are mostly of files that are not opened again."""
    seldom_opened = {
        use.path for use in context.observations.files if use.opens < _MIN_OPENS_OF_REOPENED_FILE
    }
    rows_with_path = [row for row in rows if row.stack.file != FURTHER_FILES]
    count = count_samples(row for row in rows_with_path if row.stack.file in seldom_opened)
    return count > _DOMINANT_SHARE * count_samples(rows_with_path)


def _count_opens(context: AdviceContext, path: str, *, sampled_opens: int) -> int:
    """Returns the exact number of a file's opens, unless other functions make many of them."""
    exact_opens = next((use.opens for use in context.observations.files if use.path == path), 0)
    return exact_opens if 0 < _DOMINANT_SHARE * exact_opens <= sampled_opens else sampled_opens


def _keep_files_open(
    context: AdviceContext, *, saved: Counter[str], rows: list[Samples], each_s: float
) -> Advice:
    """Advises opening files less often. `rows` are the opens, and `saved` all that would go."""
    location = location_of_rows(rows)
    if path := main_file(rows):
        opens = _count_opens(context, path, sampled_opens=saved["open"])
        remedy = "keep it open"
        if _is_only_reread(context, path):
            remedy = "read it once, and keep what it holds"
        text = f"{short_path(path)} is reopened {opens:,} times{location}: {remedy}."
    else:
        if _opens_different_files(context, rows):
            text = (
                f"Keep the data in fewer, larger files{location}: it opens many different ones, "
                "and each takes three OCALLs."
            )
        else:
            text = (
                f"Open files less often{location}: each time takes three OCALLs, and a file that "
                "is missing is looked for again."
            )
        files = [use for use in context.observations.files if not use.path.startswith("[")]
        may_write_files = not files or any(use.written_bytes for use in files)
        if may_write_files:
            text += " Scratch files can go on a tmpfs mount, which makes none."
    return Advice(
        id="keep_files_open",
        cause="transitions",
        text=text,
        saving_s=each_s * saved.total(),
        evidence=f"{saved.total():,} open, fstat and close OCALLs",
        ocall_kinds=sorted(+saved),
    )


def _keep_connections_open(*, accepts: int, rows: list[Samples], each_s: float) -> Advice:
    on_sockets = (row for row in _of_kinds(rows, *OCALLS_OF_A_CONNECTION) if "[" in row.stack.file)
    # A server may make the same calls for each request too, and those would stay.
    most_ocalls = _MOST_OCALLS_FOR_A_CONNECTION * accepts
    location = location_of_rows(_of_kinds(rows, "accept"))
    return Advice(
        id="keep_alive",
        cause="transitions",
        text=f"Have clients keep their connections open: each new one{location} takes several "
        "OCALLs.",
        saving_s=each_s * (accepts + min(count_samples(on_sockets), most_ocalls)),
        evidence=f"{accepts:,} accept OCALLs",
        ocall_kinds=["accept", *OCALLS_OF_A_CONNECTION],
        price="an idle connection keeps a descriptor.",
    )


def _pipeline_requests(*, count: int, rows: list[Samples], each_s: float) -> Advice:
    return Advice(
        id="pipeline",
        cause="transitions",
        text="Have clients send requests in batches (pipelining): each receive and each "
        f"send{location_of_rows(rows)} is an OCALL.",
        saving_s=each_s * count,
        evidence=f"{count:,} send and recv OCALLs",
        ocall_kinds=["recv", "send"],
        price="a request waits for its batch.",
    )


def _batch_calls(kind: str, *, count: int, rows: list[Samples], each_s: float) -> Advice:
    """Advises a buffer for small reads or writes, and simply fewer calls for anything else."""
    location = location_of_rows(rows)
    evidence = f"{count:,} {kind} OCALLs"
    # A size of 0 means that the size was not recorded.
    sized_rows = [row for row in rows if row.stack.request_bytes]
    mean_bytes = 0.0
    if sized_calls := count_samples(sized_rows):
        mean_bytes = sum(row.stack.request_bytes for row in sized_rows) / sized_calls
    if kind not in _NOUN_BY_BATCHABLE_KIND or mean_bytes >= _LARGE_REQUEST_BYTES:
        return Advice(
            id="fewer_calls",
            cause="transitions",
            text=f"Make fewer {kind} calls{location}: each is an OCALL.",
            saving_s=each_s * count,
            evidence=evidence,
            ocall_kinds=[kind],
        )

    noun = _NOUN_BY_BATCHABLE_KIND[kind]
    is_output = noun in ("writes", "sends")
    text = f"Batch the {noun}"
    if path := main_file(rows):
        text += f" {'to' if is_output else 'of'} {short_path(path)}"
    text += location
    text += f": they average {format_size(mean_bytes)}." if sized_rows else ", if they are small."
    return Advice(
        id="batch_io",
        cause="transitions",
        text=text,
        saving_s=each_s * count * (1 - mean_bytes / _BUFFER_BYTES),
        evidence=evidence,
        ocall_kinds=[kind],
        price="data waits in a buffer, and a crash loses it." if is_output else "a buffer.",
    )
