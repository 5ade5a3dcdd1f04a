"""perf as the reference: a copy of a profile that it can unwind, and its stacks beside ours."""

import functools
import struct
import subprocess
from pathlib import Path

from sgxprof.collectors.host.perf_record import parse_script
from sgxprof.collectors.runtimes.gramine import profile_file, profile_records
from sgxprof.collectors.stacks.naming import plain_symbol

from ..builders import profile_bytes

MMAP, SAMPLE, PT_LOAD, PF_X = 1, 9, 1, 1


def records(path):
    with Path(path).open("rb") as file:
        start, end = profile_records.find_records(file.read(4096))
        file.seek(start)
        while file.tell() < end:
            head = file.read(8)
            kind, _, size = struct.unpack("<IHH", head)
            yield kind, head + file.read(size - 8)


def _other_segments(record):
    """Gramine lists only executable segments, and perf needs the one with .eh_frame too."""
    pid, _, start, _, offset = struct.unpack_from("<IIQQQ", record, 8)
    name = record[40:]
    with Path(name.rstrip(b"\0").decode()).open("rb") as file:
        image = file.read(4096)
    table, count = struct.unpack_from("<Q", image, 32)[0], struct.unpack_from("<H", image, 56)[0]
    loads = [
        s
        for n in range(count)
        if (s := struct.unpack_from("<IIQQQQ", image, table + 56 * n))[0] == PT_LOAD
    ]
    bias = next(start - (s[3] & -4096) for s in loads if s[1] & PF_X and s[2] & -4096 == offset)
    for _, flags, at, address, _, size in loads:
        if not flags & PF_X:
            fields = (
                pid,
                pid,
                bias + (address & -4096),
                (address % 4096 + size + 4095) & -4096,
                at & -4096,
            )
            yield struct.pack("<IHHIIQQQ", MMAP, 0, 40 + len(name), *fields) + name


def rewrite(source, target, *, repaired=False, samples=None):
    """Copy a profile, with its samples repeated or cut to the number asked for."""
    with Path(source).open("rb") as file:
        start = profile_records.find_records(head := file.read(4096)).start
    written = 0
    # In pieces as large as Gramine's, since that decides how the page cache holds the file.
    with Path(target).open("wb", buffering=32 << 20) as file:
        file.write(head[:start])
        while not written or written < (samples or 0):
            first = not written
            for kind, record in records(source):
                if kind == SAMPLE and written != samples:
                    written += 1
                    file.write(record)
                elif kind != SAMPLE and first:
                    file.writelines(
                        [*_other_segments(record), record]
                        if kind == MMAP and repaired
                        else [record]
                    )
        end = file.tell()
        file.write(struct.pack("<QQ", end + 16, 11) + profile_bytes(b"")[-11:])
        file.seek(48)
        file.write(struct.pack("<Q", end - start))
    return target


def agreement(source, scratch):
    """The share of samples for which perf's stack, as far as it goes, is the inner end of ours."""
    repaired = rewrite(source, scratch / "agree.data", repaired=True)
    argv = [
        "perf",
        "script",
        "-f",
        "--no-inline",
        "--max-stack",
        "512",
        "-F",
        "pid,ip,sym,dso",
        "-i",
        repaired,
    ]
    blocks = (
        subprocess.run(argv, capture_output=True, text=True, check=True)
        .stdout.strip("\n")
        .split("\n\n")
    )

    # A pid of its own keeps each sample apart, and in order.
    numbered = (
        record[:16] + struct.pack("<II", n, n) + record[24:] if kind == SAMPLE else record
        for n, (kind, record) in enumerate(records(source))
    )
    (scratch / "numbered.data").write_bytes(profile_bytes(b"".join(numbered)))
    ours = profile_file.read_files([scratch / "numbered.data"], False, trust_binaries=True)
    mapped = (record[40:-1].decode() for kind, record in records(source) if kind == MMAP)
    agreed, paths = 0, {Path(path).name: path for path in mapped}
    for block, stack in zip(blocks, ours.stacks, strict=True):
        theirs = parse_script(block.splitlines(keepends=True))
        expected = [
            f
            for s in theirs.stacks
            for f in theirs.frames_of(s)
            if f.module and f.function != "__morestack"
        ]
        found = [frame for frame in ours.frames_of(stack) if not frame.inlined]
        pairs = list(zip(reversed(expected), reversed(found), strict=False))
        agreed += len(pairs) == len(expected) and all(_same(a, b, paths) for a, b in pairs)
    return agreed / len(blocks)


@functools.cache
def _addresses(path):
    listings = (
        subprocess.run(["nm", *flags, path], capture_output=True, text=True).stdout
        for flags in ([], ["-D"])
    )
    rows = (line.split() for listing in listings for line in listing.splitlines())
    found = {}
    for address, _, name in (row for row in rows if len(row) == 3):
        found.setdefault(plain_symbol(name), set()).add(address)
    return found


def _same(theirs, ours, paths):
    if theirs.module != ours.module:
        return False
    if not theirs.named or theirs.function == ours.function:
        return True
    # The two may choose different aliases of one function, such as __libc_write and write.
    addresses = _addresses(paths[ours.module])
    return bool(addresses.get(theirs.function, set()) & addresses.get(ours.function, set()))
