"""Makes the flame graph of memory, whose widths are the bytes that each stack had reserved."""

from __future__ import annotations

from ...analyzers.memory import graph as memory_graph
from ...analyzers.memory import summary
from ...analyzers.runtimes import models
from ...analyzers.views import Folder, Graph, Style
from ...core.errors import SgxprofError
from ...core.memory import MemoryProfile
from ...core.recording import Recording
from ...core.units import format_size


def graph_of(
    recording: Recording, *, title: str, style: Style, before: Recording | None = None
) -> Graph:
    """Returns the memory of a recording or, with `before`, its changes since that earlier one."""
    folder = Folder("memory", style)
    memory = _required_profile(recording)
    graph = Graph(
        title=title,
        unit="bytes",
        paths=folder.fold(memory_graph.as_profile(memory, all_processes=style.by_process)),
        notes=_notes(memory, style),
        inverted=style.inverted,
    )
    if before:
        earlier = memory_graph.as_profile(_required_profile(before), all_processes=style.by_process)
        graph.before = folder.fold(earlier)
    graph.frames = folder.frames
    graph.source_files = folder.source_files
    return graph


def _required_profile(recording: Recording) -> MemoryProfile:
    memory = models.read(recording).memory_profile()
    processes = summary.measured_processes(memory).values() if memory else []
    if memory and any(summary.snapshot_of(process).total_bytes for process in processes):
        return memory
    reason = "Record again with `sgxprof record --memory`."
    for skipped in recording.facts.skipped:
        if skipped.pass_name == "memory":
            reason = f"The memory pass was left out: {skipped.reason}. {skipped.remedy}"
    raise SgxprofError(f"There are no stacks for the memory view. {reason}")


def _notes(memory: MemoryProfile, style: Style) -> list[str]:
    processes = summary.measured_processes(memory)
    number = summary.main_process(memory)
    if style.by_process and len(processes) > 1:
        return ["Each process is drawn at its own peak, or when it was refused memory."]
    refused = processes[number].refused
    if not refused:
        notes = ["The widths are the bytes that were reserved at the peak."]
    else:
        request = format_size(refused.bytes) if refused.bytes else "memory"
        notes = [f"The widths are the bytes that were reserved when {request} was refused."]
    if len(processes) > 1:
        notes.append(f"This is process {number}. `sgxprof flame --by-process` draws all of them.")
    return notes
