"""The frames of real runtimes, read from ordinary processes as a forecast reads them."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import tomli

from sgxprof.collectors.stacks.languages import cpython
from sgxprof.core import Recording
from sgxprof.core.stacks import STANDARD

from ..builders import PROGRAMS
from ..runtimes import JDKS, NODES, OLD_PYTHONS, PYTHONS, each, needs


@pytest.fixture
def traced(cli):
    """The stacks of the calls of one name on one file, as `function:line` of a language's frames."""

    def run(call, target, *command):
        done = cli("record", "-o", "run", "--passes", "trace", "--", *command)
        assert (done.status, "Exception ignored" in done.err) == (0, False), done.err
        trace, stacks = Recording.load("run").trace(), Counter()
        run.frames, run.notes = trace.profile.frames, list(map(str, trace.profile.warnings))
        for traced_call in trace.calls:
            if traced_call.name == call and traced_call.target.endswith(target):
                frames = trace.profile.frames_of(traced_call.stack)
                own = (f for f in frames if f.language and f.package != STANDARD)
                stacks[";".join(f"{f.function}:{f.line}" for f in own)] += traced_call.stack.samples
        return stacks

    return run


SCRIPT = """import os, threading
def produce(times):
    for _ in range(times):
        yield größe()
def größe():
    unused = [1,
              2]
    return os.write(fd, b"x")
def key(item):
    return os.write(fd, b"y")
def work():
    sorted(produce(30), key=key)
fd = os.open("written", os.O_WRONLY | os.O_CREAT)
thread = threading.Thread(target=work)
thread.start()
sum(produce(50))
thread.join()
"""


@each("python", PYTHONS)
def test_python_with_threads_generators_and_calls_from_c(traced, python):
    Path("script.py").write_text(SCRIPT)
    assert traced("write", "written", python, "-IS", "script.py") == {
        "<module>:16;produce:4;größe:8": 50,
        "work:12;produce:4;größe:8": 30,
        "work:12;key:10": 30,
    }


@each("python", PYTHONS)
def test_the_table_of_offsets_is_what_pythons_headers_say(python):
    ask = [python, "-c", "import sysconfig; print(sysconfig.get_path('include'))"]
    folder = Path(subprocess.check_output(ask, text=True).strip())
    if not (folder / "internal").is_dir():
        pytest.skip("its headers are not installed")
    folders = (f"-I{folder / part}" for part in (".", "internal", "internal/mimalloc"))
    subprocess.run(["cc", *folders, "-o", "offsets", PROGRAMS / "cpython_offsets.c"], check=True)
    printed = tomli.loads(subprocess.check_output("./offsets", text=True))
    assert cpython.layouts()[python.name.removeprefix("python")] == printed


@each("python", OLD_PYTHONS)
def test_an_unknown_version_gets_native_frames_and_a_note(traced, python):
    Path("script.py").write_text(SCRIPT)
    assert traced("write", "written", python, "-IS", "script.py") == {"": 110}
    assert any("cannot read the frames of Python 3.8" in note for note in traced.notes)


def test_a_package_is_named_with_the_users_line_that_calls_it(cli):
    Path("libs/noisy").mkdir(parents=True)
    Path("libs/noisy/__init__.py").write_text("import os\ndef log(fd):\n    os.write(fd, b'x')\n")
    Path("libs/noisy-1.dist-info").mkdir()
    Path("libs/noisy-1.dist-info/RECORD").write_text("noisy/__init__.py,,\n")
    lines = ["import os, noisy", "fd = os.open('f', os.O_WRONLY | os.O_CREAT)", "def loop():"]
    Path("app.py").write_text(
        "\n".join([*lines, "    for _ in range(9000): noisy.log(fd)", "loop()"])
    )
    command = ["env", f"PYTHONPATH={Path('libs').resolve()}", PYTHONS[0], "-S", "app.py"]
    assert (
        cli("record", "-o", "run", "--repeat=1", "--passes=timing,trace", "--", *command).status
        == 0
    )
    result = cli("explain", "run", "--format", "json").json
    (cause,) = (cause for cause in result["causes"] if cause["id"] == "transitions")
    found = cause["culprits"][0]
    assert (found["function"], found["package"], found["caller"]) == (
        "log",
        "noisy",
        "loop (app.py:4)",
    )


JAVA = """import java.io.*;
public class App {
    static FileOutputStream out;
    static void inner(int value) throws IOException {
        out.write(value);
    }
    static void outer(int value) throws IOException {
        inner(value);
    }
    public static void main(String[] arguments) throws IOException {
        out = new FileOutputStream("written");
        for (int value = 0; value < 3000; value++)
            outer(value);
    }
}
"""


@each("jdk", JDKS)
@pytest.mark.parametrize("mode", ["-Xint", "-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation"])
def test_java_interpreted_compiled_and_inlined(traced, jdk, mode):
    Path("App.java").write_text(JAVA)
    subprocess.run([jdk / "bin/javac", "-J-XX:TieredStopAtLevel=1", "App.java"], check=True)
    flags = [mode, "-Xbatch", "-XX:CompileThresholdScaling=0.05", "-XX:+UseSerialGC"]
    flags += ["-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,App::*"]
    stacks = traced("write", "written", jdk / "bin/java", *flags, "-cp", ".", "App")
    assert stacks == {"App.main:13;App.outer:8;App.inner:5": 3000}
    inlined = {frame.function for frame in traced.frames if frame.inlined and frame.language}
    assert ("App.inner" in inlined) == (mode != "-Xint")


JAVASCRIPT = """const fs = require("fs"), fd = fs.openSync("written", "w");
const arrow = (text) => fs.writeSync(fd, text);
class Log {
  add(text) { const kept = text; return [1].map(function each() { return arrow(kept); }); }
}
for (let i = 0; i < 3000; i++) new Log().add("x");
"""


@each("node", NODES)
def test_javascript_with_the_lines_where_functions_begin(traced, node):
    Path("app.js").write_text(JAVASCRIPT)
    stacks = traced("write", "written", node, "--no-turbo-inlining", "--no-maglev", "app.js")
    assert stacks == {"(top level):1;add:4;each:4;arrow:2": 3000}


GO = """package main
import "os"
func small(file *os.File) { file.Write([]byte("x")) }
func main() {
	file, _ := os.Create("written")
	for i := 0; i < 100; i++ {
		small(file)
	}
	grow()
}
//go:noinline
func grow() { kept = make([]byte, 1<<30) }
var kept []byte
"""


@needs("go")
@pytest.mark.parametrize("flags", [(), ("-ldflags=-s -w",), ("-ldflags=-s -w", "-buildmode=pie")])
def test_go_stripped_inlined_and_across_its_system_stack(traced, flags):
    Path("main.go").write_text(GO)
    environment = os.environ | {"CGO_ENABLED": "0"}
    subprocess.run(["go", "build", *flags, "-o", "app", "main.go"], check=True, env=environment)
    assert traced("write", "written", "./app") == {"main.main:7;main.small:3": 100}
    trace = Recording.load("run").trace()
    (largest, *_) = sorted(trace.calls, key=lambda call: -call.stack.request_bytes)
    names = [frame.function for frame in trace.profile.frames_of(largest.stack)]
    assert names.index("main.grow") < names.index("runtime.systemstack")
