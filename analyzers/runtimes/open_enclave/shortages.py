"""Names the settings that give a program of Open Enclave or of EGo more memory, or more threads."""

from pathlib import PurePath

from ....core.facts import Facts
from ....manifests.open_enclave import EGO
from ..shortage_remedies import ShortageRemedies

_OF_OPEN_ENCLAVE = ShortageRemedies(
    memory_setting="NumHeapPages in the enclave's .conf",
    more_threads="Raise NumTCS in the enclave's .conf, and sign the enclave again.",
)
_OF_EGO = ShortageRemedies(
    memory_setting="heapSize in enclave.json",
    more_threads="`ego sign` allows 32: lower GOMAXPROCS or EGOMAXTHREADS, or sign the enclave "
    "with a .conf that has a larger NumTCS.",
)


def remedies(facts: Facts) -> ShortageRemedies:
    runs_ego = any(PurePath(word).name == "ego" for word in facts.command[:1])
    return _OF_EGO if runs_ego or facts.framework == EGO else _OF_OPEN_ENCLAVE
