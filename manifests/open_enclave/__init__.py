"""Reads the settings of Open Enclave, and of EGo, which builds Go programs on it.

The settings that a reader returns can hold no secret. They are numbers and truth values under the
file's own keys, the file's name under "file", and what is wrong with it under "findings".
"""

from ..settings_file import SettingsFile, as_json_member
from . import conf, ego

RUNTIME = "open-enclave"
EGO = "ego"  # This is its name as a recording's framework.

CONF = SettingsFile(
    name=conf.NAME,
    runtime=RUNTIME,
    checked_for="Open Enclave 0.19",
    is_recognised=conf.is_recognised,
    parse=conf.parse,
    format_setting=conf.format_setting,
    public=dict,
)
EGO_JSON = SettingsFile(
    name=ego.NAME,
    runtime=RUNTIME,
    framework=EGO,
    checked_for="EGo 1.9",
    is_recognised=ego.is_recognised,
    parse=ego.parse,
    format_setting=as_json_member,
    public=dict,
    parse_excerpt=ego.parse_excerpt,
)
