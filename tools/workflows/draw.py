"""From a recording or from bare profiles to a graph."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ...analyzers import views
from ...analyzers.runtimes.span import Span
from ...analyzers.views import Folder, Graph, Style
from ...core import notes
from ...core.errors import SgxprofError, UsageError
from ...core.facts import FORMAT, Facts, Source
from ...core.recording import Recording
from ...core.secrets import command_text

_NOTES = {
    "native_time": "This is the native run, not an enclave.",
    "call_kinds": "These are the kinds of OCALL. The ocall_inner pass adds their callers.",
}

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
    recording: Recording, view: str, by_time: bool, style: Style, before: Recording | None = None
) -> Graph:
    folder = Folder(view, style)
    unit = "µs" if by_time or view == "waits" else "OCALLs" if view == "ocalls" else "samples"
    title = f"{views.TITLES[view]}: {command_text(recording.facts.command)}".rstrip(": ")
    if before:
        old, new = (one.path.name if one.path else "a profile" for one in (before, recording))
        title = f"{views.TITLES[view]}: changes from {old} to {new}"
    graph, damage = Graph(title, unit, inverted=style.inverted), list[str]()

    def fold(source: Recording) -> dict[tuple[int, ...], float]:
        span = Span(source, whole=style.whole_run and not by_time)
        if span.in_load:
            graph.notes.append("Only the server's load is shown.")
        if source.facts.trace is not None and view in ("ocalls", "traps"):
            from ...analyzers import weights

            forecast, lost, note = weights.forecast(source, view)
            graph.notes.append(note)
            return folder.fold(forecast, lost if by_time else None)
        kind, profile = views.choose(span, view)
        if view == "ocalls" and source.facts.gramine.build == "release":
            from ...analyzers.runtimes.gramine.symbols import without_debug_ocalls

            profile = without_debug_ocalls(profile)
        weigh = None
        if view == "waits":
            from ...analyzers import weights

            weigh, note = weights.of_waits(source, profile)
            graph.notes.append(note)
        elif by_time and profile.stacks:
            from ...analyzers import weights

            weigh, note = weights.by_time(source, view, kind, profile)
            graph.notes.append(note)
        if kind in _NOTES:
            graph.notes.append(_NOTES[kind])
        graph.notes += views.why_callers_are_missing(profile)
        graph.notes += map(str, profile.warnings)
        damage.extend(notes.other_than(profile.warnings, "stripped"))
        graph.notes += notes.of_kind(source.facts.warnings, *notes.OF_EMULATION)
        return folder.fold(profile, weigh)

    graph.paths = fold(recording)
    graph.before = fold(before) if before else None
    graph.frames, graph.notes = folder.frames, list(dict.fromkeys(graph.notes))
    if not graph.paths and not graph.before:
        hints = {
            "traps": "If there were traps, too few were sampled.",
            "waits": "No working thread waited.",
        }
        hint = hints.get(view, "Give the program more work.")
        raise SgxprofError(" ".join([f"There are no samples for the {view} view.", hint, *damage]))
    return graph


def every_view(recording: Recording) -> dict[str, Graph | str]:
    """Each view's graph, or the reason why there is none."""
    graphs: dict[str, Graph | str] = {}
    for view in views.TITLES:
        try:
            graphs[view] = graph_of(recording, view, False, Style())
        except SgxprofError as error:
            graphs[view] = str(error)
    return graphs


def in_time(recording: Recording, result: Explanation) -> tuple[Picture, list[Graphs]] | None:
    """The timeline, and the views of each phase."""
    from ...analyzers.runtimes.course import AlignedTimeline
    from ...analyzers.timeline import narrowing, picture

    if not (course := AlignedTimeline.of(recording)):
        return None
    drawn = picture.draw(course, [thread.name for thread in result.threads], _CELLS, _MOST_LANES)
    spans = ((course.own(one.start_s), course.own(one.end_s)) for one in result.phases)
    return drawn, [every_view(narrowing.narrowed(course, *span)) for span in spans]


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
