"""sgxprof's command line, in which `calibrate` leaves out the time that each run lost to others.

The emulator's delays are CPU time, and the kernels read the wall clock. On a quiet machine the two
agree, and this changes nothing.
"""

import sys

from sgxprof.analyzers.observations import busy
from sgxprof.tools.main import main
from sgxprof.tools.workflows import calibrate, calibration_runs
from sgxprof.tools.workflows.engine.experiment import WALL


class InCpuTime(calibration_runs.CalibrationRuns):
    def timings_of(self, run, output):
        running_share = 1 - busy.lost_share([run])
        return {
            kernel: seconds if kernel == WALL else [value * running_share for value in seconds]
            for kernel, seconds in super().timings_of(run, output).items()
        }


if __name__ == "__main__":
    calibrate.CalibrationRuns = InCpuTime
    calibration_runs._TRIES = 1
    sys.exit(main(sys.argv[1:]))
