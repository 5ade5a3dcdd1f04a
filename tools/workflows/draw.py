"""From a recording or from bare profiles to a graph."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ...analyzers import views, weights
from ...analyzers.views import Folder, Graph, Style
from ...core.errors import SgxprofError, UsageError
from ...core.facts import FORMAT, Facts, Source
from ...core.recording import Recording
from ...core.secrets import command_text
from ...core.timeline import TimeRange

if TYPE_CHECKING:
    from ...analyzers.result import Explanation
    from ...analyzers.timeline.picture import Picture

    Graphs = dict[str, Graph | str]

_CELLS, _MOST_LANES = 600, 24


def open_source(paths: list[Path], with_lines: bool, trust_binaries: bool) -> Recording:
    """A recording's folder, or profile files, which become a recording in memory."""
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
    kinds = (source.kind for source in recording.facts.profiles.values())
    found = list(dict.fromkeys("ocalls" if k in views.KINDS["ocalls"] else "time" for k in kinds))
    traced = recording.facts.trace is not None
    if len(found) > 1 and not recording.path:
        raise UsageError(
            f"The files come from different profile modes ({', '.join(recording.facts.profiles)}). "
            "Choose with --view time or --view ocalls."
        )
    return "time" if "time" in found else found[0] if found else "ocalls" if traced else "time"


def graph_of(
    recording: Recording,
    view: str,
    by_time: bool,
    style: Style,
    before: Recording | None = None,
    time_range: TimeRange | None = None,
) -> Graph:
    def stacks_of(source: Recording) -> weights.WeightedStacks:
        return weights.for_view(
            source, view, by_time=by_time, whole_run=style.whole_run, time_range=time_range
        )

    stacks = stacks_of(recording)
    graph = _graph(stacks, style, stacks_of(before) if before else None)
    if before:
        old, new = (side.path.name if side.path else "a profile" for side in (before, recording))
        graph.title = f"{views.TITLES[view]}: changes from {old} to {new}"
    if not graph.paths and not graph.before:
        raise SgxprofError(stacks.why_empty())
    return graph


def _graph(
    stacks: weights.WeightedStacks, style: Style, before: weights.WeightedStacks | None = None
) -> Graph:
    unit = "OCALLs" if stacks.view == "ocalls" else "samples"
    if stacks.in_microseconds:
        unit = "µs"
    command = command_text(stacks.span.recording.facts.command)
    title = f"{views.TITLES[stacks.view]}: {command}".rstrip(": ")
    folder = Folder(stacks.view, style)
    graph = Graph(title, unit, inverted=style.inverted, notes=stacks.notes)
    graph.paths = folder.fold(stacks.profile, stacks.weights)
    if before:
        graph.before = folder.fold(before.profile, before.weights)
        graph.notes += before.notes
    graph.frames = folder.frames
    graph.notes = list(dict.fromkeys(graph.notes))
    return graph


def every_view(
    recording: Recording, result: Explanation, time_range: TimeRange | None = None
) -> Graphs:
    """Each view's graph, or the reason why there is none."""
    graphs: Graphs = {}
    for view in views.TITLES:
        try:
            stacks = weights.for_view(recording, view, time_range=time_range)
        except SgxprofError as error:
            graphs[view] = str(error)
            continue
        graph = _graph(stacks, Style())
        if note := weights.note_on_count(stacks, result):
            graph.notes.insert(0, note)
        graphs[view] = graph if graph.paths else stacks.why_empty(result.counts.traps)
    return graphs


def in_time(recording: Recording, result: Explanation) -> tuple[Picture, list[Graphs]] | None:
    """The timeline, and the views of each phase."""
    from ...analyzers.runtimes.aligned_timeline import AlignedTimeline
    from ...analyzers.timeline import picture

    if not (timeline := AlignedTimeline.of(recording)):
        return None
    drawn = picture.draw(timeline, [thread.name for thread in result.threads], _CELLS, _MOST_LANES)
    edges_s = [result.phases[0].start_s, *(phase.end_s for phase in result.phases)]
    by_phase: list[Graphs] = [{} for _ in result.phases]
    for view in views.TITLES:
        try:
            parts = weights.for_view(recording, view).divided(edges_s)
        except SgxprofError as error:
            for graphs in by_phase:
                graphs[view] = str(error)
            continue
        for graphs, phase, stacks in zip(by_phase, result.phases, parts, strict=True):
            graph = _graph(stacks, Style())
            graphs[view] = graph if graph.paths else stacks.why_empty(phase.counts.traps)
    return drawn, by_phase


def run_renderer(program: str, folded: bytes, graph: Graph) -> bytes:
    """flamegraph.pl and inferno-flamegraph take the same options."""
    import shutil
    import subprocess

    path = shutil.which(program) or (program == "inferno" and shutil.which("inferno-flamegraph"))
    if not path:
        raise SgxprofError(
            f"The renderer {program} is not a program on PATH. Name flamegraph.pl or "
            "inferno-flamegraph, or leave --renderer out."
        )
    # flamegraph.pl puts the title into the SVG as it is, so it gets none of the user's text.
    options = [
        "--title",
        graph.title.partition(":")[0],
        "--countname",
        graph.unit.replace("µ", "u"),
    ]
    done = subprocess.run(
        [path, *options, *(["--inverted"] if graph.inverted else [])],
        input=folded,
        capture_output=True,
    )
    if done.returncode or b"<svg" not in done.stdout:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it wrote no SVG"
        raise SgxprofError(f"{program} failed ({said}). Leave --renderer out to use sgxprof's own.")
    return done.stdout
