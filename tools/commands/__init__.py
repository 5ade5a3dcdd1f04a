"""A module for each command: its docstring, `add_options` and `run`.

All are imported for `--help`, so each imports its workflow inside `run`.
"""

from types import ModuleType

from . import calibrate, doctor, explain, flame, import_, lint, record, top

COMMANDS: dict[str, ModuleType] = {
    "record": record,
    "explain": explain,
    "flame": flame,
    "import": import_,
    "lint": lint,
    "calibrate": calibrate,
    "top": top,
    "doctor": doctor,
}
