"""Forecasts: from traces that are built here, and from native runs under the real tracer."""

import msgspec
import pytest

from sgxprof.analyzers.explanation import build, side_by_side
from sgxprof.analyzers.runtimes.gramine.forecast import port, template
from sgxprof.analyzers.runtimes.split import Split
from sgxprof.core.costs import Costs
from sgxprof.core.facts import Calibration, Gramine, Machine
from sgxprof.core.trace import TracedFile
from sgxprof.core.units import MIB
from sgxprof.manifests import template as manifests
from sgxprof.tools.reports import headline_wording

from ..builders import saved, small_writes, stack
from ..scenes import native


def call(name, path, count, target="", size=0, **details):
    return name, stack(path, count, pid=1, request_bytes=size), target, details


def causes(recording, platform="skylake"):
    return {cause.id: cause for cause in build(recording, Costs(platform)).causes}


def added_ocalls(*calls, platform="icelake", **options):
    with_them, without = (
        build(native(*some, **options), Costs(platform)).counts.ocalls for some in (calls, ())
    )
    return with_them - without


def test_each_write_is_an_ocall_and_has_its_culprit():
    writes = call("write", "main;report;c:write", 500_000, "stdio", 5_000_000)
    assert added_ocalls(writes) == 500_000
    found = causes(native(writes))["transitions"]
    assert found.seconds == pytest.approx(500_000 * 4.1e-6, rel=0.01)
    assert found.low_s < found.seconds < found.high_s
    assert (found.basis, found.culprits[0].function) == ("published", "report")


def test_calls_that_gramine_answers_itself_make_none():
    own = call("getpid", "main;c:getpid", 9000), call("read", "main;c:read", 9000, "/dev/urandom")
    assert added_ocalls(*own) == 0


def test_the_clock_and_rdtsc_cost_only_where_rdtsc_traps():
    clock = call("clock_gettime", "main;now;c:clock_gettime", 100_000)
    assert (added_ocalls(clock), added_ocalls(clock, platform="skylake")) == (0, 100_000)
    ticks = native(call("rdtsc", "main;ticks", 100_000))
    assert "emulation" not in causes(ticks, "icelake")
    assert set(causes(ticks)["emulation"].parts) == {"rdtsc"}


def test_a_syscall_traps_only_outside_the_c_library():
    assert "emulation" not in causes(native(call("gettid", "main;c:gettid", 100_000)))
    raw = causes(native(call("gettid", "main;gomp:gomp_team_start", 100_000)))["emulation"]
    assert raw.culprits[0].module == "libgomp.so.1"


def test_a_small_read_of_a_trusted_file_hashes_a_whole_chunk():
    reads = call("pread64", "main;look_up;c:pread", 10_000, "/srv/table", 640_000, pieces=10_000)
    files = {"/srv/table": TracedFile(kind="file", size_bytes=MIB)}
    hashing = causes(native(reads, files=files))["crypto"]
    assert hashing.seconds == pytest.approx(10_000 * (16384 * 7.4e-9 + 4.1e-6), rel=0.01)
    allowed = native(reads, files=files, keys={"sgx.allowed_files": ["file:table"]})
    assert "crypto" not in causes(allowed)


def for_gramine(recording, version, build_type="release"):
    """Published costs, for the Gramine that a calibration names."""
    named = Calibration(
        format=1,
        created="",
        machine=Machine(),
        gramine=Gramine(version=version, build=build_type),
        costs={},
    )
    return build(recording, Costs("icelake", named))


def test_before_1_8_a_trusted_file_is_read_without_ocalls():
    reads = call("pread64", "main;c:pread", 10_000, "/srv/table", 640_000, pieces=10_000)
    recordings = (
        native(reads, files={"/srv/table": TracedFile(kind="file", size_bytes=MIB)}),
        native(),
    )
    for version, ocalls in (("1.7", 0), ("1.9", 10_000)):
        reading, idle = (for_gramine(recorded, version) for recorded in recordings)
        assert reading.counts.ocalls - idle.counts.ocalls == ocalls
        assert reading.causes[0].seconds == pytest.approx(
            10_000 * 16384 * 6.88e-9 + ocalls * 11e-6, rel=0.001
        )


def test_a_forecast_for_an_unknown_build_allows_for_a_debug_runtime():
    def loading(result):
        return {cause.id: cause for cause in result.causes}["startup"]

    unknown, debug = build(native(), Costs("icelake")), for_gramine(native(), "1.9", "debug")
    assert loading(unknown).seconds < loading(debug).seconds
    assert loading(unknown).high_s >= loading(debug).high_s


def test_threads_share_out_ocalls_but_not_page_faults():
    def sizes(threads):
        calls = (
            call("write", "main;c:write", 500_000, "stdio"),
            call("mmap", "main;load;c:mmap", 1, size=400 * MIB),
        )
        made = native(*calls, working_mib=400, threads=threads)
        made.trace().busiest_share = 1 / threads
        found = causes(made, "icelake")
        return found["transitions"].seconds, found["first_touch"].parts["faults"]

    (ocalls_s, faults_s), shared = sizes(1), sizes(4)
    assert shared == pytest.approx((ocalls_s / 4, faults_s))


def test_platforms_side_by_side():
    choices = [Costs("skylake"), Costs("icelake")]
    old, new = side_by_side(native(working_mib=400), choices, Split()).platforms
    assert "epc_paging" in old.causes.keys() - new.causes.keys()
    assert old.overhead_s > new.overhead_s


def test_a_forecast_beyond_the_epc_says_that_its_range_is_open():
    old, new = (build(native(working_mib=400), Costs(name)) for name in ("skylake", "icelake"))
    assert "far slower" in headline_wording.headline(old)
    assert "far slower" not in headline_wording.headline(new)


def test_a_measured_run_has_one_platform(cli):
    outcome = cli("explain", saved(small_writes(), "run"), "--platform", "all")
    assert (outcome.status, "only to a forecast" in outcome.err) == (2, True)


def test_unsupported_calls_are_named_with_their_caller():
    calls = (
        call("io_uring_setup", "main;open_ring;c:syscall", 2),
        call("rseq", "ld:_start;ld:init_tls", 1),
        call("write", "main;c:write", 1, "stdio"),
    )
    listed = build(native(*calls), Costs("icelake")).forecast.unsupported
    assert list(map(msgspec.structs.astuple, listed)) == [
        ("io_uring_setup", 2, "open_ring (app.c:41)", False, False),
        ("rseq", 1, None, True, False),
    ]


@pytest.mark.parametrize(
    ("split", "verdict"),
    [
        (Split(4 * MIB, 64 * MIB, 50_000), "port"),
        (Split(7 * MIB, 64 * MIB, 50_000), "shim"),
        (Split(4 * MIB, 1 * MIB, 50_000), "shim"),
        (Split(4 * MIB, 64 * MIB, 200_000), "shim"),
        (Split(4 * MIB, None, None), None),
    ],
)
def test_port_or_shim(split, verdict):
    assert port.judge(Costs("skylake"), 100 * MIB, split).verdict == verdict


def test_the_crossover_follows_the_platforms_costs():
    published = port.crossover(Costs("skylake")).value
    slower = Costs("skylake", small_writes().facts.calibration)  # 8 µs a round trip
    assert port.crossover(slower).value == pytest.approx(published * 4.1 / 8)


def test_a_newer_cpu_may_take_the_same_cycles_at_a_slower_clock():
    old, new = Costs("skylake").at_any_clock(), Costs("icelake").at_any_clock()
    assert new["ecall"].seconds.high == pytest.approx(old["ecall"].seconds.high * 3.4 / 2.0)
    assert new["ecall"].seconds.value == old["ecall"].seconds.value
    assert new["zero_page"] == old["zero_page"]
    writes = native(call("write", "main;c:write", 100_000, "stdio"))
    assert causes(writes, "icelake")["transitions"].high_s > 100_000 * 18_500 / 2.0e9


def test_a_forecast_of_ocalls_reaches_from_the_bare_cost_to_at_most_five_times_that():
    writes = native(call("write", "main;c:write", 100_000, "stdio"))
    found = causes(writes, "icelake")["transitions"]
    assert found.seconds == pytest.approx(100_000 * 11e-6, rel=0.01)
    assert found.low_s == pytest.approx(0.9 * 100_000 * 4.1e-6, rel=0.01)
    assert found.high_s < 5 * found.low_s
    assert causes(writes, "skylake")["transitions"].seconds < found.seconds / 2


def test_hostile_paths_stay_text_in_the_template():
    path = '/srv/{{ 7 * 7 }}"\n{% raw %}'
    trace = native(
        call("openat", "main;c:open", 1, path), files={path: TracedFile(kind="file", size_bytes=1)}
    ).trace()
    parsed = manifests.parse(template.render(trace, "/srv/app", ["app", path], False), "test")
    assert f"file:{path}" in parsed.trusted_files
    assert parsed.find("loader.argv") == ["app", path]


def test_an_enclave_that_is_larger_than_the_epc_evicts_while_it_is_built():
    def evicting_s(*, epc_mib, platform="icelake"):
        recording = native(keys={"sgx.enclave_size": "4G"})
        found = build(recording, Costs(platform, epc_bytes=epc_mib * MIB)).causes
        return next(cause for cause in found if cause.id == "startup").parts.get("evicting", 0)

    pages_beyond = 3 * 1024 * MIB / 4096
    page_s = Costs("icelake")["epc_eviction"].seconds.value
    assert evicting_s(epc_mib=1024) == pytest.approx(pages_beyond * page_s)
    assert evicting_s(epc_mib=4096) == 0
    # An older CPU's cost of building was measured with evictions.
    assert evicting_s(epc_mib=92, platform="skylake") == 0
