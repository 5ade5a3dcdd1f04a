"""Lists the settings files of the enclave runtimes other than Gramine, and reads a text as one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..core.costs import SDK
from ..core.errors import SgxprofError
from ..core.units import MIB, printable
from . import enclave_config, occlum_json, open_enclave
from .settings_file import Settings, SettingsFile, as_json_member, as_xml_element

# Both limits are far above any real file.
MAX_CHARACTERS = 16 * MIB
MAX_KEYS = 1000

# A text is read as the first of these that it contains.
SETTINGS_FILES = (
    SettingsFile(
        name=enclave_config.NAME,
        runtime=SDK,
        checked_for="Intel's SGX SDK 2.26",
        is_recognised=enclave_config.is_recognised,
        parse=enclave_config.parse,
        format_setting=as_xml_element,
        public=enclave_config.public,
        parse_excerpt=enclave_config.parse_excerpt,
    ),
    SettingsFile(
        name=occlum_json.NAME,
        runtime="occlum",
        checked_for="Occlum 0.31",
        is_recognised=occlum_json.is_recognised,
        parse=occlum_json.parse,
        format_setting=as_json_member,
        after_editing="Then run `occlum build`, but first save what the program has stored in "
        "the instance: building deletes run/.",
        public=occlum_json.public,
        parse_excerpt=occlum_json.parse_excerpt,
    ),
    open_enclave.EGO_JSON,
    open_enclave.CONF,
)


class RuntimeSettings(NamedTuple):
    """A kind of file, and the settings that were read from one."""

    file: SettingsFile
    settings: Settings


def named(name: str) -> SettingsFile:
    """Returns the kind of file that a piece of advice names."""
    return next(file for file in SETTINGS_FILES if file.name == name)


def read(
    text: str, path: Path, files: Iterable[SettingsFile] = SETTINGS_FILES
) -> RuntimeSettings | None:
    """Returns the settings in a text, or None if it has none of the files. `path` is for errors."""
    for file in files:
        if not file.is_recognised(text):
            continue
        if len(text) <= MAX_CHARACTERS:
            settings = file.parse(text, path)
            if len(settings) <= MAX_KEYS:
                return RuntimeSettings(file=file, settings=settings)
        raise SgxprofError(
            f"{printable(str(path))} has over 16 MiB or {MAX_KEYS:,} settings. Give them alone."
        )
    return None


def read_public(
    text: str, path: Path, *, warn: Callable[[str], object]
) -> Iterator[RuntimeSettings]:
    """Yields the settings that a recording may store, for each kind of file in a pasted text.

    A file that was damaged in pasting is read as an excerpt, or else left out with a warning.
    """
    for file in SETTINGS_FILES:
        if not file.public:
            continue
        try:
            found = read(text, path, files=[file])
        except SgxprofError:
            if not file.parse_excerpt:
                warn(f"{file.name} could not be read, and was left out. `sgxprof lint` says why.")
                continue
            found = RuntimeSettings(file=file, settings=file.parse_excerpt(text))
        if found:
            yield RuntimeSettings(file=file, settings=file.public(found.settings))
