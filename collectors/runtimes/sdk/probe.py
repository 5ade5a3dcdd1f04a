"""The instrument that watches a run of an SDK program through the probe, a preloaded library."""

from ...probing.instrument import SessionInstrument, new_link_path
from ...running.process import Workspace
from .session import SdkSession


class SdkProbe(SessionInstrument):
    """Gives a run an `SdkSession`, which keeps a timeline if it has either option."""

    def __init__(
        self,
        workspace: Workspace,
        with_stacks: bool,
        with_history: bool,
        *,
        with_memory: bool = False,
    ) -> None:
        session = SdkSession(
            link=new_link_path(workspace),
            takes_stacks=with_stacks,
            keeps_timeline=with_history or with_stacks,
            finds_stack_peaks=with_memory,
        )
        super().__init__(session)
