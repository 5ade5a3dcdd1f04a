"""Recordings with a timeline, built from what each thread does when."""

import random
from collections import Counter

from sgxprof.core.facts import Counters, Log, Source
from sgxprof.core.probed import Calls, Probed, ThreadSlot, Ticks
from sgxprof.core.statistics import Estimate
from sgxprof.core.timeline import NONE, Thread, Timeline, Tracks

from .builders import SYSCALL, profile, recording, run_of, stack

BUILT_S, TICK_S, OCALL_S = 0.25, 0.004, 8e-6
WAITS = {
    "sleep": (f"c:usleep;{SYSCALL};os:do_nanosleep;pal:PalEventWait;pal:ocall_futex", 230),
    "lock": (f"c:pthread_mutex_lock;{SYSCALL};os:libos_syscall_futex;pal:ocall_futex", 202),
    "condition": (
        f"c:pthread_cond_timedwait;{SYSCALL};os:libos_syscall_futex;pal:ocall_futex",
        202,
    ),
    "answer": (
        f"c:_Exit;{SYSCALL};os:ipc_send_msg_and_get_response;pal:PalEventWait;pal:ocall_futex",
        231,
    ),
    "join": (f"c:pthread_join;{SYSCALL};os:libos_syscall_futex;pal:ocall_futex", 202),
}


class Story:
    def __init__(self, threads=1, seed=0):
        self.tracks, self.now, self.random = Tracks(), [BUILT_S] * threads, random.Random(seed)
        self.stacks = {"time": {}, "calls": {}}
        self.amounts, self.ticks, self.ocalls = Counter(), Counter(), Counter()

    def _pass(self, thread, state, seconds):
        span = self.now[thread], self.now[thread] + seconds
        self.now[thread] += seconds
        self.tracks.add((state, thread, NONE), *span, seconds)
        return span

    def _sample(self, kind, path, syscall, span, samples, host_s=0):
        index = self.stacks[kind].setdefault((path, syscall), len(self.stacks[kind]))
        self.amounts.update({(kind, index): samples, ("host", kind, index): host_s})
        self.tracks.add((kind, NONE, index), *span, samples)
        return index

    def _count(self, counter, name, key, span, amount):
        counter[key] += amount
        self.tracks.add((f"{name} {key}", NONE, NONE), *span, amount)

    def compute(self, seconds, *paths, thread=0, chunk_s=TICK_S):
        """In these functions by turns, at random."""
        for _ in range(round(seconds / chunk_s)):
            span, ticks = self._pass(thread, "inside", chunk_s), round(chunk_s / TICK_S)
            self._sample("time", self.random.choice(paths), -1, span, ticks)
            self._count(self.ticks, "ticks", "inside", span, ticks)

    def write(self, seconds, path, thread=0):
        span, calls = self._pass(thread, "host", seconds), round(seconds / OCALL_S)
        self._sample("calls", f"{path};c:write;{SYSCALL};pal:ocall_pwrite", 1, span, calls)
        self._count(self.ocalls, "ocall", "pwrite", span, calls)
        self._count(self.ticks, "ticks", "crossing", span, round(seconds / TICK_S))

    def unlock(self, seconds, path, thread=0):
        span, calls = self._pass(thread, "host", seconds), round(seconds / OCALL_S)
        inner = f"c:__lll_lock_wake;{SYSCALL};os:libos_syscall_futex;pal:ocall_futex"
        self._sample("calls", f"{path};{inner}", 202, span, calls)
        self._count(self.ocalls, "ocall", "futex", span, calls)
        self._count(self.ticks, "ticks", "crossing", span, round(seconds / TICK_S))

    def run_unsampled(self, seconds, thread=0):
        span = self._pass(thread, "host", seconds)
        self._count(self.ticks, "ticks", "host", span, round(seconds / TICK_S))

    def lose_the_core(self, seconds, thread=0):
        self._pass(thread, "runnable", seconds)

    def wait(self, seconds, path, how, thread=0):
        span, (inner, syscall) = (
            self._pass(thread, "sleep" if how == "sleep" else "lock", seconds),
            WAITS[how],
        )
        index = self._sample("calls", f"{path};{inner}", syscall, span, 1, seconds)
        self.tracks.add(("waiting", thread, index), *span, seconds)
        self._count(self.ocalls, "ocall", "futex", span, 1)

    def recording(self, with_stacks=True, **details):
        made, wall_s = recording(1, load_s=()), max(self.now)
        calls = {kind: Calls(count=count) for kind, count in self.ocalls.items()}
        lane = ThreadSlot(pid=1, slot=1, calls=calls, ticks=Ticks(**self.ticks))
        cpu_s = BUILT_S + lane.ticks.total * TICK_S
        log = Log(load_times_s=[BUILT_S], counters=[Counters(pid=1, eenter=0, eexit=lane.ocalls)])
        figures = {"cpu_s": cpu_s, "log": log, "faults_inside": Estimate.exact(0)} | details
        made.facts.runs = [
            run_of(
                "timing", wall_s, 0, probe=Probed(period_s=TICK_S, thread_slots=[lane]), **figures
            )
        ]
        for kind, known in self.stacks.items() if with_stacks else ():
            rows = [
                stack(
                    path,
                    self.amounts[kind, n],
                    syscall=syscall,
                    host_s=self.amounts["host", kind, n],
                )
                for (path, syscall), n in known.items()
            ]
            found = profile(*rows, period_s=TICK_S if kind == "time" else None)
            found.sample_s = Estimate.exact(TICK_S) if kind == "time" else None
            if rows:
                made.add_profile(kind, found, Source(kind=kind, run=0))
        tracks = [track for track in self.tracks.build() if with_stacks or track.stack == NONE]
        threads = [Thread(1, slot) for slot in range(1, len(self.now) + 1)]
        made.add_timeline(
            Timeline(seconds=wall_s, threads=threads, tracks=tracks, builds=[(0, BUILT_S)]), 0
        )
        return made


def three_phases():
    story = Story()
    story.write(0.6, "main;load_index")
    story.compute(0.4, "main;warm_cache")
    for number in range(8):
        story.compute(0.2, "main;serve", "main;serve;parse")
        story.write(0.04, "main;serve;checkpoint")
        if number in (2, 6):
            story.wait(0.1, "main;serve;renew_lease", "sleep")
    return story


def a_day(threads=64):
    story = Story(threads)
    for thread in range(threads):
        story.compute(43_200, "work;a", "work;b", thread=thread, chunk_s=24)
        if not thread:
            story.wait(0.2, "work;renew_lease", "sleep")
        story.compute(43_200, "work;a", "work;b", thread=thread, chunk_s=24)
    return story
