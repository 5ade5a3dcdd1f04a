"""A large unexplained share comes with its likely reason and a next step."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgxprof.analyzers import explain

from ..builders import COSTS, WRITE, compute, recording, saved, small_writes, stack
from ..scenes import on_a_busy_machine


def on_a_slow_machine():
    """Each OCALL takes 20 µs, twice the published cost."""
    ocalls = [stack(WRITE, 300_000)]
    return recording(6.75, native_s=0.5, aex=[compute(0.5)], ocalls=ocalls, costs=None)


def noisy():
    made = small_writes(10_000)
    made.facts.runs[0].wall_s *= 2
    return made


@pytest.mark.parametrize(
    ("make", "reason", "step"),
    [
        (on_a_busy_machine, "waited for a CPU", "time to spare"),
        (noisy, "the times vary", "--repeat 10"),
        (
            lambda: recording(
                7, cpu_s=1.3, native_s=1, aex=[compute(1)], ocalls=[stack(WRITE, 100)]
            ),
            "nothing ran for 5.70 s",
            "--view ocalls",
        ),
        (lambda: recording(7, native_s=1, load_s=()), "cannot size", "record -- gramine-sgx app"),
        (on_a_slow_machine, "published unit costs are too low", "calibrate"),
        (lambda: small_writes(costs=COSTS | {"ocall": 2e-6}), "calibrated unit costs", "again"),
        (lambda: recording(1, native_s=2, aex=[compute(0.7)]), "slower one", "the same work"),
    ],
)
def test_reasons(make, reason, step):
    found = explain(make()).unexplained
    assert reason in found.reason
    assert step in found.next_step


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_every_report_has_it(cli, form):
    text = cli("explain", saved(on_a_slow_machine(), "run"), "--format", form).out
    assert "Probably the published unit costs" in text
    assert "Next: Run" in text


@given(
    wall_s=st.floats(1, 50),
    cpu_share=st.floats(0.05, 4),
    native_s=st.none() | st.floats(0.01, 60),
    ocalls=st.integers(1, 10**6),
)
def test_a_large_share_never_stands_alone(wall_s, cpu_share, native_s, ocalls):
    evidence = {"aex": [compute(0.5)], "ocalls": [stack(WRITE, ocalls)]}
    result = explain(recording(wall_s, cpu_s=wall_s * cpu_share, native_s=native_s, **evidence))
    rest_s = abs(result.unexplained_s)
    large = rest_s > 0.15 * abs(result.overhead_s) and rest_s > 0.05 * wall_s
    assert (result.unexplained is not None) == large
