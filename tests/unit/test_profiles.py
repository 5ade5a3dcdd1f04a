"""The C reader and unwinder, on real stacks of small programs and on damaged files."""

import os
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgxprof.collectors import _native
from sgxprof.collectors.runtimes.gramine import profile_file, profile_records
from sgxprof.collectors.stacks.naming import demangle, plain_symbol
from sgxprof.core import SgxprofError

from ..builders import mmap_record, profile_bytes, sample_record
from ..commands import read


def test_rust_names():
    legacy, v0 = "_ZN4shop4cart3add17h0123456789abcdefE", "_RNvNtCs1234_4shop4cart3add"
    assert demangle([legacy, v0, "main"]) == {legacy: "shop::cart::add", v0: "shop::cart::add"}


def test_decorations_are_dropped():
    decorated = ("f.constprop.0.isra.0", "f.cold", "__GI_f", "f@@GLIBC_2.34")
    assert {plain_symbol(name) for name in decorated} == {"f"}
    assert plain_symbol("runtime.mallocgc") == "runtime.mallocgc"


def test_later_mappings_hide_earlier_ones(tmp_path):
    records = b"".join(
        mmap_record(f"/gone/{name}", 0x1000, 0x1000) + sample_record(0x1010) for name in "ab"
    )
    profile = read(tmp_path, records + sample_record(0x9000))
    assert [frame.function for frame in profile.frames] == ["a+0x10", "b+0x10", "[unknown]"]


MAPPING = mmap_record("/gone/app", 0x1000, 0x1000)
RECORDS = MAPPING + b"".join(sample_record(0x1000 + n) for n in range(40))


@given(st.integers(0, len(RECORDS) - 1), st.booleans(), st.sampled_from([112, 120, 128, 136]))
def test_a_cut_file_gives_every_whole_sample(tmp_path_factory, kept, header, attr_size):
    path = tmp_path_factory.getbasetemp() / "cut.data"
    path.write_bytes(profile_bytes(RECORDS, attr_size, header)[: 120 + attr_size + kept])
    profile = profile_file.read_files([path], with_lines=False)
    assert profile.samples == max(kept - len(MAPPING), 0) // 32
    assert ("cut short" if header else "killed") in profile.warnings[0]


def test_junk_in_the_middle_is_reported(tmp_path):
    profile = read(tmp_path, RECORDS + b"\xff" * 64 + RECORDS)
    assert profile.samples == 40
    assert f"corrupt from byte {248 + len(RECORDS):,}" in profile.warnings[0]


def test_a_growing_file_is_read_once(tmp_path):
    path, whole = tmp_path / "growing.data", profile_bytes(RECORDS)
    unwinder = _native.Unwinder()
    with path.open("w+b", buffering=0) as file:
        reader = profile_records.ProfileFileReader(file.fileno(), unwinder)
        for piece in (b"", bytes(248), RECORDS[:100], RECORDS[100:]):
            file.write(piece)
            while reader.advance():
                assert not reader.is_read_to_end
        os.pwrite(file.fileno(), whole, 0)
        reader.advance()
    assert reader.is_read_to_end
    assert not reader.is_corrupt
    assert sum(samples for *_, samples, _, _ in unwinder.stacks(0, 99)) == 40


def sampled(name, pid, period_ms, module="app"):
    sample = sample_record(0x1000, pid)[:-8] + struct.pack("<Q", period_ms * 10**6)
    path = Path(name)
    path.write_bytes(profile_bytes(mmap_record(f"/gone/{module}", 0x1000, 0x1000) + sample * 50))
    return path


@pytest.mark.parametrize("second_pid", [7, 8])
def test_samples_of_time_at_different_rates_are_not_added_up(second_pid):
    paths = [sampled("slow.data", 7, 20), sampled("fast.data", second_pid, 4)]
    with pytest.raises(SgxprofError, match=r"fast.data every 4 ms, slow.data every 20 ms\. Name"):
        profile_file.read_any(paths, False, False)


def test_the_period_in_files_of_ocalls_is_not_taken_for_that_of_time():
    paths = [sampled("a", 7, 20, "loader"), sampled("b", 8, 10, "loader"), sampled("c", 9, 4)]
    found = profile_file.read_any(paths, False, False)
    assert (found["aex"].period_s, found["aex"].samples) == (0.004, 50)
    assert (found["ocall_outer"].period_s, found["ocall_outer"].samples) == (None, 100)


def test_records_may_straddle_windows(tmp_path):
    assert read(tmp_path, MAPPING + sample_record(0x1000) * 600_000).samples == 600_000
