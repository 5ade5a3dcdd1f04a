"""MariaDB's flush of its log is promised the time that the disk takes, and no other call's."""

import pytest

from sgxprof.analyzers import explain

from ..builders import SYSCALL, compute, recording, stack

COMMIT = f"mariadbd:ha_commit_trans;c:fdatasync;{SYSCALL};pal:ocall_fsync"
READ = f"mariadbd:vio_read;c:recv;{SYSCALL};pal:ocall_recv"


@pytest.mark.parametrize(("path", "savings_s"), [("data/ib_logfile0", [2.2]), ("data/a.ibd", [])])
def test_the_flush_saves_its_ocalls_and_its_waits(path, savings_s):
    ocalls = [stack(COMMIT, 25_000, file=path, host_s=2), stack(READ, 100_000, host_s=1)]
    made = recording(3.52, cpu_s=1.52, load_s=(0.02,), aex=[compute(0.5)], ocalls=ocalls)
    pieces = [piece for piece in explain(made).advice if piece.id == "mariadb_flush"]
    assert [piece.saving_s for piece in pieces] == pytest.approx(savings_s, rel=0.05)


def test_the_flush_cannot_save_the_time_that_other_threads_compute():
    ocalls = [stack(COMMIT, 1000, file="data/ib_logfile0", host_s=3.9)]
    made = recording(
        4, cpu_s=5, load_s=(0.02,), aex=[compute(4.9)], ocalls=ocalls, machine={"cores": 2}
    )
    (piece,) = [piece for piece in explain(made).advice if piece.id == "mariadb_flush"]
    assert piece.saving_s == pytest.approx(4 - 5 / 2, rel=0.05)
