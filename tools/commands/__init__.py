"""A module for each command: its docstring, `add_options` and `run`.

All are imported for `--help`, so each imports its workflow inside `run`.
"""

from types import ModuleType

from . import (
    bench,
    calibrate,
    diff,
    doctor,
    explain,
    flame,
    guide,
    import_,
    lint,
    record,
    serve,
    sweep,
    timeline,
    top,
    tune,
)

COMMANDS: dict[str, ModuleType] = {
    "record": record,
    "explain": explain,
    "flame": flame,
    "timeline": timeline,
    "tune": tune,
    "sweep": sweep,
    "diff": diff,
    "import": import_,
    "lint": lint,
    "calibrate": calibrate,
    "bench": bench,
    "top": top,
    "serve": serve,
    "doctor": doctor,
    "guide": guide,
}
