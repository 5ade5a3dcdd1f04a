"""VTune's reports, in each of which `warp` has 60% of the time."""

import pytest

from sgxprof.collectors.host import vtune_report
from sgxprof.collectors.imports.safe_text import keep

from ..commands import stored_bytes
from .test_pastes import pasted, times  # noqa: F401

# ruff: noqa: F811

REPORTS = {
    "aligned": """\
Function            CPU Time  Module  Source File
------------------  --------  ------  -----------
warp                  6.000s  app     hunter2.c
pick<int,  float>     3.000s  app
[Outside any code]    1.000s          [Unknown]
""",
    "without dashes": "Function  CPU Time  Module\nwarp  6,000s  app\nmain  4,000s  app\n",
    "summary": """\
Elapsed Time: 10.2s
Top Hotspots
Function   Module  CPU Time  % of CPU Time(%)
---------  ------  --------  ----------------
warp       app       6.000s             60.0%
func@0x10  app       1.000s             10.0%
[Others]   N/A       3.000s             30.0%
Collection and Platform Info
    Application Command Line: ./app hunter2
hunter2    app       3.000s             30.0%
""",
    "cut summary": "Function  Module  CPU Time  % of CPU Time(%)\nwarp  app  6.000s  60.0%\n",
    "top-down": """\
Function Stack,CPU Time:Total,CPU Time:Self,Module
Total,100.0,0.0,[Unknown]
 main,100.0,1.0,app
  warp,40.0,4.0,app
  "pick<int, float>",50.0,3.0,app
   warp,20.0,2.0,app
""",
    "cut top-down": """\
Function Stack\tCPU Time: Total\tCPU Time: Self
Total\t100.0%\t0s
 main\t100.0%\t500ms
  warp\t60.0%\t6s
""",
    "only totals": """\
Function Stack  CPU Time:Total  Module
--------------  --------------  ------
Total                 100.000%  N/A
 func@0x10            100.000%  app
  warp                 70.000%  app
   memcpy              10.000%  libc
""",
    "callstacks": """\
Function  Function Stack  CPU Time  Module
--------  --------------  --------  ------
warp                        6.000s  app
          main              6.000s  app

pick                        4.000s  app
          main              4.000s  app
""",
    "hw-events": """\
Function  Hardware Event Count:INST_RETIRED.ANY  Hardware Event Count:CPU_CLK_UNHALTED.THREAD
--------  -------------------------------------  --------------------------------------------
warp                                    100,000                                     1,200,000
pick                                  9,000,000                                       800,000
""",
    "bottom-up": "Function / Call Stack\tCPU Time\nwarp\t6s\n main\t6s\npick\t4s\n",
    "spreadsheet": "FUNCTION;CPU TIME\nwarp;6,0\npick;4,0\nTotal;10,0\n",
    "markdown": "| Function | CPU Time |\n|---|--:|\n| warp | 6.0s |\n| pick | 4.0s |\n",
}


@pytest.mark.parametrize("prefix", ["", "    ", "> "])
@pytest.mark.parametrize("name", REPORTS)
def test_each_report(pasted, name, prefix):
    text = f"$ time gramine-sgx app{times(12)}$ vtune -report hotspots -r r000\n{REPORTS[name]}"
    result = pasted("".join(prefix + line for line in text.splitlines(keepends=True)))
    hottest = result["hotspots"][0]
    assert (hottest["function"], hottest["share"]) == ("warp", pytest.approx(0.6))
    assert b"hunter2" not in stored_bytes("out")


def stacks(text):
    profile = vtune_report.parse(text)
    return {
        ";".join(frame.function for frame in profile.frames_of(stack)): stack.samples / 1000
        for stack in profile.stacks
    }


def test_top_down_gives_the_callers():
    assert stacks(REPORTS["top-down"]) == {
        "main": 10,
        "main;warp": 40,
        "main;pick<int, float>": 30,
        "main;pick<int, float>;warp": 20,
    }


@pytest.mark.parametrize("name", ["aligned", "summary", "top-down", "only totals"])
def test_what_is_kept_gives_the_same_profile(name):
    assert stacks(keep(REPORTS[name])) == stacks(REPORTS[name])


def test_a_report_by_module():
    assert stacks("Module,CPU Time\napp,6.0\nlibc.so.6,4.0\n") == {"[app]": 60, "[libc.so.6]": 40}
