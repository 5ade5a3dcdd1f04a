"""Makes flame graphs from a recording, or from bare profile files.

A view is what a graph's widths measure: "time", "ocalls" (calls from the enclave to the host),
"traps" (instructions that the runtime has to emulate), "waits" or "memory".
"""

from __future__ import annotations

from pathlib import Path

from ...analyzers import views, weights
from ...analyzers.views import Folder, Graph, Style
from ...core.errors import SgxprofError, UsageError
from ...core.facts import FORMAT, Facts, Source
from ...core.recording import Recording
from ...core.secrets import command_text
from ...core.timeline import TimeRange


def open_source(paths: list[Path], *, with_lines: bool, trust_binaries: bool) -> Recording:
    """Opens a recording's folder, or reads profile files into a recording in memory."""
    if len(paths) == 1 and (paths[0].is_dir() or paths[0].name == "recording.json"):
        return Recording.load(paths[0])
    from ...collectors.runtimes.gramine import profile_file
    from ...collectors.stacks import naming

    names = [naming.storable(path.name) for path in paths]
    recording = Recording(
        Facts(format=FORMAT, created="", runtime="gramine-sgx", imported=True, command=names)
    )
    for name, profile in profile_file.read_any(paths, with_lines, trust_binaries).items():
        recording.add_profile(name, profile, Source(kind=profile_file.KINDS[name]))
    return recording


def default_view(recording: Recording) -> str:
    """Returns the view to draw if the user names none: the time, unless there are only OCALLs."""
    possible_views = {
        "ocalls" if source.kind in views.KINDS["ocalls"] else "time"
        for source in recording.facts.profiles.values()
    }
    if len(possible_views) > 1 and not recording.path:
        raise UsageError(
            f"The files come from different profile modes ({', '.join(recording.facts.profiles)}). "
            "Choose with --view time or --view ocalls."
        )
    if "time" in possible_views:
        return "time"
    # The trace of a native run has the system calls that would become OCALLs.
    if possible_views or recording.facts.trace is not None:
        return "ocalls"
    return "time"


def graph_of(
    recording: Recording,
    view: str,
    *,
    style: Style,
    by_time: bool = False,
    time_range: TimeRange | None = None,
    before: Recording | None = None,
) -> Graph:
    """Returns one view of a recording or, with `before`, its changes since that earlier recording.

    `by_time` weighs the stacks in microseconds instead of in samples or in calls.
    """
    if view == "memory":
        if by_time or time_range or style.without_startup:
            raise UsageError(
                "The memory view shows one moment, in bytes. Drop --weight time, --from, --to and "
                "--no-startup."
            )
        # Its imports are of no use to the other views.
        from . import draw_memory

        title = _title(view, recording, before)
        return draw_memory.graph_of(recording, title=title, style=style, before=before)

    def stacks_of(source: Recording) -> weights.WeightedStacks:
        return weights.for_view(
            source, view, by_time=by_time, whole_run=style.whole_run, time_range=time_range
        )

    folder = Folder(view, style)
    stacks = stacks_of(recording)
    graph = Graph(
        title=_title(view, recording, before),
        unit=unit_of(view, by_time=by_time),
        paths=folder.fold(stacks.profile, stacks.weights),
        notes=list(stacks.notes),
        inverted=style.inverted,
    )
    if before:
        earlier = stacks_of(before)
        graph.before = folder.fold(earlier.profile, earlier.weights)
        graph.notes += [note for note in earlier.notes if note not in graph.notes]
    if not graph.paths and not graph.before:
        raise SgxprofError(stacks.why_empty())
    graph.frames = folder.frames
    graph.source_files = folder.source_files
    return graph


def unit_of(view: str, *, by_time: bool = False) -> str:
    """Returns what the widths of a view's graph count."""
    if by_time or view == "waits":
        return "µs"
    return "OCALLs" if view == "ocalls" else "samples"


def _title(view: str, recording: Recording, before: Recording | None) -> str:
    view_name = views.ALL_TITLES[view]
    if before:
        old_name = before.path.name if before.path else "a profile"
        new_name = recording.path.name if recording.path else "a profile"
        return f"{view_name}: changes from {old_name} to {new_name}"
    return f"{view_name}: {command_text(recording.facts.command)}".rstrip(": ")
