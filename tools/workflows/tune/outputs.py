"""Learns what the user's program outputs, so that `tune` keeps no change which alters that.

An output is the standard output, or a file that a run changed. Each is known by its name, and is
compared by a digest of its content. One that varies under accepted manifests cannot be compared.
"""

from collections.abc import Mapping


class ExpectedOutputs:
    def __init__(self) -> None:
        # Maps each output to every digest that it has had. None stands for a run without it.
        self._digests: dict[str, set[str | None]] = {}

    def learn(self, digests: Mapping[str, str]) -> None:
        """Takes the outputs of a run that is known to be right."""
        before_it_appeared: set[str | None] = {None} if self._digests else set()
        for name in digests.keys() | self._digests.keys():
            self._digests[name] = self._digests.get(name, before_it_appeared) | {digests.get(name)}

    def first_difference(self, digests: Mapping[str, str]) -> str | None:
        """Names an output that has always been the same, or always been absent, and now is not."""
        # A program whose outputs come and go makes up their names, as for temporary files.
        names_vary = any(None in earlier for earlier in self._digests.values())
        new_names = sorted(digests.keys() - self._digests.keys())
        if self._digests and new_names and not names_vary:
            return new_names[0]
        for name, earlier in sorted(self._digests.items()):
            if len(earlier) == 1 and digests.get(name) not in earlier:
                return name
        return None

    @property
    def varying(self) -> list[str]:
        """Lists the outputs that differ from run to run by themselves."""
        return sorted(name for name, digests in self._digests.items() if len(digests) > 1)
