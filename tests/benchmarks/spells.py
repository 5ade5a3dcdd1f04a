"""How often `diff` errs on a simulated machine whose speed changes for several runs in a row.

usage: python -m tests.benchmarks.spells [SEED...]
"""

import random
import sys

from sgxprof.analyzers.comparison import verdicts

SPELLS = {"busy": 1.15, "lucky": 1 / 1.15}
PAIRS, RUNS = 200, 12


def compared(pick, spell, factor):
    """Runs vary by 2%, and each recording has one spell that covers up to half of them."""

    def runs(factor):
        start = pick.randrange(RUNS)
        during = range(start, start + pick.randrange(RUNS // 2 + 1))
        return [factor * (spell if n in during else 1) * pick.gauss(1, 0.02) for n in range(RUNS)]

    return [verdicts.of_times("", runs(1), runs(factor), verdicts.DRIFT) for _ in range(PAIRS)]


def main(seeds):
    for name, spell in SPELLS.items():
        shares = {"false changes": [], "false, with small ones": [], "10% caught": []}
        for pick in map(random.Random, seeds):
            unchanged, slower = (compared(pick, spell, factor) for factor in (1, 1.1))
            counts = (
                sum(change.verdict != "same" for change in unchanged),
                sum(change.verdict != "same" or change.small for change in unchanged),
                sum(change.verdict == "grew" for change in slower),
            )
            for found, count in zip(shares.values(), counts, strict=True):
                found.append(count / PAIRS)
        for what, found in shares.items():
            each = " ".join(f"{share:.1%}" for share in found)
            print(f"{name} spells, {what}: {sum(found) / len(found):.1%} ({each})")


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or range(1001, 1011))
