"""Whose code a frame is, and what is advised for it."""

import sys

import pytest

from sgxprof.analyzers import explain
from sgxprof.collectors.runtimes.gramine import languages
from sgxprof.collectors.stacks.languages import cpython_lines
from sgxprof.collectors.stacks.languages.origins import Origins
from sgxprof.collectors.stacks.languages.reading import Place
from sgxprof.core.probed import FileUse
from sgxprof.core.stacks import STANDARD, short_name
from sgxprof.core.units import GIB, MIB
from sgxprof.manifests import mounts
from sgxprof.manifests.manifest import Manifest

from ..builders import HASH, MMAP, SYSCALL, probed, profile, saved, stack

STARTS = [
    Place("java", "com.shop.App.main"),
    Place("go", "runtime.main", "/opt/go/src/runtime/proc.go"),
]


@pytest.mark.parametrize(
    ("language", "function", "file", "package"),
    [
        ("python", "f", "/app/json.py", ""),
        ("python", "f", "/usr/lib/python3.12/json/encoder.py", STANDARD),
        ("python", "f", "<frozen importlib._bootstrap>", STANDARD),
        ("python", "f", "/v/lib/python3.12/site-packages/numpy/_core/x.py", "numpy"),
        ("python", "f", "/usr/lib/python3/dist-packages/six.py", "six"),
        ("java", "com.shop.db.Orders.save", "", ""),
        ("java", "org.h2.mvstore.MVStore.commit", "", "org.h2"),
        ("java", "java.util.HashMap.put", "", STANDARD),
        ("javascript", "f", "/app/a.js", ""),
        ("javascript", "f", "node:fs", STANDARD),
        ("javascript", "f", "/app/node_modules/a/node_modules/@b/c/d.js", "@b/c"),
        ("go", "log.Save", "/src/app/log/save.go", ""),
        ("go", "log.Print", "/opt/go/src/log/log.go", STANDARD),
        ("go", "x.F", "/h/go/pkg/mod/example.org/a/x@v1.2.0/x.go", "example.org/a/x"),
    ],
)
def test_origins(language, function, file, package):
    assert Origins(STARTS, str).package(Place(language, function, file)) == package


@pytest.mark.parametrize(
    ("file", "package"),
    [("shop/db/db.go", ""), ("net/http/server.go", STANDARD), ("x.org/y@v1.0.0/y.go", "x.org/y")],
)
def test_origins_in_go_without_paths(file, package):
    starts = [Place("go", "runtime.main", "runtime/proc.go"), Place("go", "main.main", "shop/m.go")]
    assert Origins(starts, str).package(Place("go", "f", file)) == package


@pytest.mark.parametrize(
    ("whole", "short"),
    [
        ("std::vector<std::pair<int, int> >::push_back", "std::vector<...>::push_back"),
        ("<std::fs::File as std::io::Write>::write", "std::fs::File::write"),
        ("core::ptr::drop_in_place<fn() -> u8>", "core::ptr::drop_in_place<...>"),
        ("slices.Sort[go.shape.[]string,go.shape.string]", "slices.Sort[...]"),
        *((name, name) for name in ("std::operator<<", "<module>", "f.<locals>.g", "A.<init>")),
    ],
)
def test_names_are_shortened_for_reading(whole, short):
    assert short_name(whole) == short


def test_lines_are_those_that_this_python_gives():
    code = test_origins_in_go_without_paths.__code__
    read = cpython_lines.since_3_11 if sys.version_info >= (3, 11) else cpython_lines.in_3_10
    for code_object in (code, explain.__code__, probed.__code__):
        expected = {start: line for start, _, line in code_object.co_lines() if line}
        assert {
            at: read(code_object.co_linetable, code_object.co_firstlineno, at) for at in expected
        } == expected


def test_a_path_in_the_enclave_is_found_on_the_host(tmp_path):
    listed = [{"path": "/p", "uri": "file:/host/p"}, {"path": "/p/t", "uri": "file:near"}]
    manifest = Manifest({"fs": {"mounts": listed}})
    paths = ("/p/a.py", "/p/t/b.py", "/pq/c.py", "<string>")
    expected = ["/host/p/a.py", str(tmp_path / "near/b.py"), "/pq/c.py", "<string>"]
    assert [mounts.on_host(manifest, path) for path in paths] == expected


def test_flags_for_the_copy_keep_the_users_own():
    def flags(program, **keys):
        changes = {name.replace("_", ".", 1): value for name, value in keys.items()}
        return languages.flags(Manifest({}).changed({"libos.entrypoint": program} | changes))

    java = flags("/jdk/bin/java", loader_env={"JAVA_TOOL_OPTIONS": "-Dmine"})
    assert java.keys["loader.env.JAVA_TOOL_OPTIONS"].endswith("DebugNonSafepoints -Dmine")
    assert flags("/jdk/bin/java", loader_env_src_file="file:env").words == ()
    node = flags("/node", loader_argv=["node", "a.js"])
    assert node.keys["loader.argv"] == ["node", *node.words, "a.js"]
    assert flags("/node", loader_argv_src_file="file:argv").words == flags("/app").words == ()


def recorded(calls, time=(), files=(), **figures):
    made = probed()
    for kind, stacks in (("calls", calls), ("time", time)):
        found = made.profile(f"stacks-{kind}")
        if stacks:
            new = profile(*stacks)
            found.frames, found.stacks = new.frames, new.stacks
    made.facts.runs[0].probe.files = list(files)
    for name, value in figures.items():
        setattr(made.facts.runs[-1], name, value)
    return made


def call(path, kind, count, file, syscall=1, **details):
    return stack(f"{path};{SYSCALL};pal:ocall_{kind}", count, file=file, syscall=syscall, **details)


def reopening(path, file, each, use="pwrite"):
    kinds = {"open": 257, "fstat": 257, use: 1, "close": 3}
    return [call(path, kind, each, file, number) for kind, number in kinds.items()]


def test_one_function_gets_one_piece_with_its_file_and_its_own_saving():
    calls = reopening("py:main;py:audit_log;pystd:open", "out/audit.log", 50_000)
    calls.append(call("py:main;py:progress", "pwrite", 100_000, "out/progress.log"))
    files = [FileUse("out/audit.log", 50_001, 200_000, 0, 10**6)]
    result = explain(recorded(calls, files=files))
    first, second = result.advice[:2]
    assert first.text.startswith(
        "audit.log is reopened 50,001 times in audit_log (app.py:41): keep"
    )
    assert (first.function, first.saving_s) == ("audit_log", pytest.approx(1.6, rel=0.02))
    assert (second.function, second.saving_s) == ("progress", pytest.approx(0.8, rel=0.02))
    (file,) = result.files
    assert (file.opens, file.hashed_bytes, file.culprits[0].function) == (50_001, 0, "audit_log")
    assert file.seconds == pytest.approx(1.6, rel=0.02)


def test_a_file_that_is_only_read_should_be_read_once():
    calls = reopening("go:main.loadRates", "rates.json", 75_000, use="pread")
    result = explain(recorded(calls, files=[FileUse("rates.json", 75_000, 300_000, 10**6, 0)]))
    assert result.advice[0].text.endswith("read it once, and keep what it holds.")
    assert result.advice[0].saving_s == pytest.approx(2.4, rel=0.02)


@pytest.mark.parametrize(
    ("opens", "others", "advised"),
    [
        (2, "", "Keep the data in fewer, larger files"),
        (2, "[further files]", "Keep the data in fewer, larger files"),
        (2, "[files that could not be opened]", "Open files less often"),
        (20, "", "Open files less often"),
    ],
)
def test_files_that_are_not_reopened_cannot_be_opened_less_often(opens, others, advised):
    each = {f"notes/{number}.txt": opens for number in range(500)}
    each |= {others: 50_000} if others else {}
    calls = [call for path, n in each.items() for call in reopening("py:load", path, n, "pread")]
    result = explain(recorded(calls, files=[FileUse(p, n, 4 * n, n, 0) for p, n in each.items()]))
    (piece,) = (piece for piece in result.advice if piece.id == "keep_files_open")
    assert piece.text.startswith(f"{advised} in load")


def test_opens_are_counted_from_the_stacks_where_no_files_are_listed():
    result = explain(recorded(reopening("go:main.loadRates", "rates.json", 75_000, use="pread")))
    assert result.advice[0].text.startswith("rates.json is reopened 75,000 times")


def test_a_runtimes_own_calls_blame_nobody_and_get_no_advice():
    result = explain(
        recorded([call("gostd:runtime.sysmon;gostd:runtime.usleep", "futex", 300_000, "")])
    )
    assert (result.causes[0].id, result.causes[0].culprits) == ("transitions", [])
    assert "transitions" not in {piece.cause for piece in result.advice}


IMPORTING = "py:<module>;pystd:_find_and_load;numpy:<module>;pystd:_find_and_load;numpy:<module>"


def test_the_start_is_split_by_import_and_by_file_and_flame_agrees(cli):
    time = [
        stack(f"{IMPORTING};{SYSCALL};{HASH}", 200, file="p/blas.so"),
        stack("py:<module>;py:work", 100),
    ]
    made = recorded([], time)
    (cause,) = (cause for cause in explain(made).causes if cause.id == "startup")
    assert (cause.culprits[0].function, cause.culprits[0].line) == ("import numpy", 41)
    assert cause.evidence[1].endswith("for blas.so")
    drawn = cli("flame", saved(made, "run"), "--no-startup", "--format", "folded")
    assert drawn.out == "<module>;work 100\n"


@pytest.mark.parametrize(("heap_bytes", "heap"), [(100 * MIB, ["-Xmx128m"]), (None, []), (GIB, [])])
def test_the_jvms_flags_are_for_what_it_was_seen_to_reserve(heap_bytes, heap):
    def reserving(function, size):
        path = f"jvm:JNI_CreateJavaVM;jvm:{function};{MMAP}"
        return stack(path, 200, syscall=9, request_bytes=200 * size)

    time = [reserving("Universe::reserve_heap", GIB), reserving("unnamed", 240 * MIB)]
    made = recorded([], [*time, stack("java:App.main", 50)], heap_bytes=heap_bytes)
    pieces = {piece.id: piece for piece in explain(made).advice}
    assert pieces["jvm_reservations"].arguments == [*heap, "-XX:ReservedCodeCacheSize=64m"]
    assert "reuse_memory" not in pieces


def test_a_file_that_is_read_once_in_small_pieces_should_be_buffered():
    calls = reopening("load_index", "index.bin", 2, use="pread")
    calls.append(call("load_index", "pread", 100_000, "index.bin"))
    result = explain(recorded(calls, files=[FileUse("index.bin", 2, 100_008, 10**6, 0)]))
    assert result.advice[0].text.startswith("Batch the reads of index.bin in load_index")
