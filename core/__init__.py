"""The data types, file formats and small helpers that all other packages of sgxprof share.

Users may rely on the names in `__all__`. The modules of this package are not a public interface.
"""

from typing import TYPE_CHECKING

from .errors import SgxprofError

__all__ = ["Recording", "SgxprofError"]

if TYPE_CHECKING:
    from .recording import Recording
else:

    def __getattr__(name: str) -> type:
        """Imports `Recording` on first use, since msgspec would double the time of `--help`."""
        if name != "Recording":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .recording import Recording

        return Recording
