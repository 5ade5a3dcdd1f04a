"""Words what fills an enclave, for the text, Markdown and HTML reports.

Memory is "reserved" as soon as it is mapped, and "used" once the program has touched its page.
"""

from collections.abc import Sequence

from ...analyzers.budget.culprits import describe
from ...analyzers.result import Memory, MemoryCulprit, MemoryOfProcess, MemoryOwner
from ...core.units import counted, format_size

TITLES = ("Owner", "Reserved", "Used", "Asked for by")
ALIGNMENTS = "<>><"
# These limits only keep the reports short. They change no figure.
_MOST_CULPRITS = 3
_MOST_FILES = 2
_MOST_STACKS = 4
_MIN_SHARE_OF_PEAK = 0.02
_MOST_PROCESSES = 5
_COUNTED_KINDS = ("arena", "stack", "file")


def title(memory: Memory) -> str:
    """Says how full the memory is, at which moment, and in which process."""
    text = format_size(memory.peak_bytes or 0)
    if memory.enclave_bytes:
        text += f" of {format_size(memory.enclave_bytes)}"
    text += " was reserved when it ran out" if memory.refused else " was reserved at the peak"
    if memory.processes:
        text += (
            f" of {process_name(memory)}" if not memory.refused else f" in {process_name(memory)}"
        )
    if memory.touched_bytes is not None:
        text += f", and {format_size(memory.touched_bytes)} was used"
    return text


def process_name(process: MemoryOfProcess) -> str:
    if process.command:
        return f"process {process.process} ({process.command})"
    return f"process {process.process}"


def owner_name(owner: MemoryOwner) -> str:
    if owner.kind in _COUNTED_KINDS and owner.count > 1:
        return f"{owner.name} ({owner.count:,})"
    return owner.name


def shown_owners(memory: Memory, *, max_rows: int) -> list[MemoryOwner]:
    """Returns the owners that get a row. A single further one is not worth summing up."""
    return memory.owners if len(memory.owners) <= max_rows else memory.owners[: max_rows - 1]


def rows(memory: Memory, *, max_rows: int) -> list[list[str]]:
    """Returns a table whose reserved bytes add up to the peak. The first row has the titles."""
    shown = shown_owners(memory, max_rows=max_rows)
    table = [list(TITLES)]
    for owner in shown:
        table.append([owner_name(owner), *_sizes([owner]), "; ".join(reasons(owner, memory))])
    if rest := memory.owners[len(shown) :]:
        table.append([f"{len(rest)} more", *_sizes(rest), ""])
    if difference := memory.unaccounted_bytes:
        size = format_size(difference) if difference > 0 else f"-{format_size(-difference)}"
        table.append(["unaccounted", size, "", "the runtime's own total, less the rows above"])
    return table


def _sizes(owners: Sequence[MemoryOwner]) -> tuple[str, str]:
    reserved = format_size(sum(owner.bytes for owner in owners))
    if any(owner.touched_bytes is None for owner in owners):
        return reserved, "?"
    return reserved, format_size(sum(owner.touched_bytes or 0 for owner in owners))


def reasons(owner: MemoryOwner, memory: Memory) -> list[str]:
    """Returns who asked for most of an owner's bytes, and the flag that shrinks it."""
    least_bytes = _MIN_SHARE_OF_PEAK * (memory.peak_bytes or 0)
    if owner.kind == "file" or owner.id == "static_data":
        texts = [
            f"{part.name.rpartition('/')[2]} {format_size(part.bytes)}"
            for part in owner.parts[:_MOST_FILES]
            if part.bytes >= least_bytes
        ]
    else:
        texts = [
            _culprit_name(culprit)
            if culprit.bytes == owner.bytes
            else f"{_culprit_name(culprit)}: {format_size(culprit.bytes)}"
            for culprit in owner.culprits[:_MOST_CULPRITS]
            if culprit.bytes >= least_bytes or culprit.bytes == owner.bytes
        ]
    if owner.kind == "stack" and not texts:
        texts = _deepest_stacks(owner)
    if owner.allocated_bytes is not None and owner.kind == "heap":
        free_bytes = owner.bytes - owner.allocated_bytes
        # The callers' bytes are estimates, so only a large difference is certain to be real.
        if free_bytes >= max(owner.bytes / 4, least_bytes):
            texts.append(f"about {format_size(free_bytes)} is free inside malloc")
    if owner.flag == "sys.stack.size":
        # A program may give its threads stacks of any size.
        texts.append(f"their default size is {owner.flag}")
    elif owner.flag:
        texts.append(f"shrinks with {owner.flag}")
    return texts


def _culprit_name(culprit: MemoryCulprit) -> str:
    if culprit.through:
        return f"{describe(culprit)} through {culprit.through}"
    return describe(culprit)


def _deepest_stacks(owner: MemoryOwner) -> list[str]:
    used = [(part.touched_bytes, part) for part in owner.parts if part.touched_bytes]
    used.sort(key=lambda pair: -pair[0])
    if len(owner.parts) == 1:  # The row's own figures say as much.
        return []
    # The stacks of Intel's SDK are few, and each is sized by hand. Of others the deepest will do.
    if used and owner.flag != "StackMaxSize":
        return [f"the deepest used {format_size(used[0][0])}"]
    return [
        f"{part.name} used {format_size(used_bytes)} of {format_size(part.bytes)}"
        for used_bytes, part in used[:_MOST_STACKS]
    ]


def remarks(memory: Memory, *, with_any_growth: bool = False) -> list[str]:
    """Returns the sentences below the table. Growth is worth a line only if it is steady."""
    texts = []
    if memory.growth and (with_any_growth or memory.growth.shape == "steady"):
        texts.append(memory.growth.text)
    others = [process for process in memory.processes if process.process != memory.process]
    others.sort(key=lambda process: -(process.peak_bytes or 0))
    if others:
        peaks = [_other_process(process) for process in others[:_MOST_PROCESSES]]
        if left_out := others[_MOST_PROCESSES:]:
            peaks.append(counted(len(left_out), "smaller one"))
        texts.append(f"The other peaks: {'; '.join(peaks)}.")
    growing = [other for other in others if other.growth and other.growth.shape == "steady"]
    if growing and growing[0].growth:
        texts.append(f"In {process_name(growing[0])}: {growing[0].growth.text}")
    return texts


def _other_process(process: MemoryOfProcess) -> str:
    text = f"{process_name(process)} {format_size(process.peak_bytes or 0)}"
    if process.refused:
        text += ", where it ran out"
    return text
