"""What all of sgxprof shares. The names listed here are public; the modules are not."""

from .errors import SgxprofError
from .recording import Recording

__all__ = ["Recording", "SgxprofError"]
