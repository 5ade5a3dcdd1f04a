"""Has flamegraph.pl or inferno draw a flame graph, for `sgxprof flame --renderer`."""

import shutil
import subprocess

from ...analyzers.views import Graph
from ...core.errors import SgxprofError


def draw_svg(program: str, graph: Graph, folded_stacks: bytes) -> bytes:
    """Gives the graph's folded stacks to the program, and returns the SVG that it prints."""
    path = shutil.which(program)
    if not path and program == "inferno":
        path = shutil.which("inferno-flamegraph")
    if not path:
        raise SgxprofError(
            f"The renderer {program} is not a program on PATH. Name flamegraph.pl or "
            "inferno-flamegraph, or leave --renderer out."
        )
    # flamegraph.pl puts the title into the SVG unescaped, so it gets none of the user's text.
    view_name = graph.title.partition(":")[0]
    # Both programs take these options.
    command = [path, "--title", view_name, "--countname", graph.unit.replace("µ", "u")]
    if graph.inverted:
        command.append("--inverted")
    process = subprocess.run(command, input=folded_stacks, capture_output=True)
    if process.returncode or b"<svg" not in process.stdout:
        last_error = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SgxprofError(
            f"{program} failed ({last_error or 'it wrote no SVG'}). Leave --renderer out to use "
            "sgxprof's own."
        )
    return process.stdout
