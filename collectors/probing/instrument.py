"""Lets a session watch one run of `sgxprof record`."""

from pathlib import Path

from ..running.execution import POLL_S, Instrument, RunResult
from ..running.process import ProcessTree, Workspace
from .session import LaunchedSession


def new_link_path(workspace: Workspace) -> Path:
    """Return an unused path for the link through which a session preloads its probe."""
    return workspace.folder / f"libsgxprof{next(workspace.numbers)}.so"


class SessionInstrument(Instrument):
    """Passes each step of a run on to a session, which does all of the work."""

    # A server's measurement begins when `is_building` turns false, so until then it is asked often.
    poll_s = POLL_S / 2

    _has_thread_states = False

    def __init__(self, session: LaunchedSession) -> None:
        self.session = session

    @property
    def is_building(self) -> bool:
        return self.session.is_building

    def status(self) -> str:
        return self.session.status()

    def set_environment(self, variables: dict[str, str]) -> None:
        self.session.prepare_environment(variables)

    def inherited_fds(self) -> list[int]:
        return self.session.inherited_fds()

    def attach(self, process: ProcessTree) -> None:
        self.session.start()

    def poll(self, process: ProcessTree) -> None:
        self.session.raise_if_failed()
        if not self.is_building:
            self.poll_s = POLL_S

    def window(self, process: ProcessTree, is_open: bool) -> None:
        self.session.mark_load(is_beginning=is_open)

    def note_unfinished_load(self) -> None:
        self._note_thread_states()

    def rescue(self, process: ProcessTree) -> None:
        self._note_thread_states()

    def _note_thread_states(self) -> None:
        """Only the first moment counts, since a server does other things once it is asked to end."""
        if not self._has_thread_states:
            self._has_thread_states = True
            self.session.note_thread_states()

    def finish(self, result: RunResult) -> None:
        self.session.detach()
        self.session.store_results(result)

    def close(self) -> None:
        self.session.close()
