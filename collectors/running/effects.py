"""Describes what a run changed in the world, which decides whether the program may be run again.

Changed files are kept apart from the rest, since a copy of the program can be given throwaway files.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

# Writing to these leaves nothing behind, or goes to the standard streams. The last two are the
# caches that Python and the JVM keep for themselves, which a second run leaves as the first did.
_HARMLESS_PATH = re.compile(
    r"/dev/(?:null|zero|full|u?random|tty|pts/\d+|stdout|stderr|fd/[12]|sgx_\w+|sgx/\w+|isgx)"
    r"|/proc/(?:self|thread-self|\d+)/.*"
    r"|(?:.*/)?__pycache__(?:/.*)?"
    r"|/tmp/hsperfdata_.*"
)


def is_harmless(path: str) -> bool:
    return _HARMLESS_PATH.fullmatch(path) is not None


@dataclass
class Effects:
    """Everything that a run changed, apart from its standard streams."""

    changed_files: bool = False
    paths: set[str] = field(default_factory=set)  # those of the changed files that are known
    removed_input: bool = False  # a file that it had only read is gone
    # What it did that a throwaway copy of its files would not contain, in words that follow "it".
    beyond_files: str | None = None

    def note_file(self, path: str = "") -> None:
        """Notes that a file or folder was changed. Its path may be unknown."""
        if is_harmless(path):
            return
        if path.startswith(("/dev/", "/proc/", "/sys/")) and not path.startswith("/dev/shm/"):
            self.note_beyond_files("wrote to a device")
            return
        self.changed_files = True
        if path:
            self.paths.add(path)

    def note_beyond_files(self, action: str) -> None:
        self.beyond_files = self.beyond_files or action

    def note_socket(self) -> None:
        self.note_beyond_files("used a socket to reach other programs")

    @property
    def action(self) -> str | None:
        """Says, in words that follow "it", why the run cannot be repeated as it is."""
        return self.beyond_files or (
            "changed files, or opened them for writing" if self.changed_files else None
        )
