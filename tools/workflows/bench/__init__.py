"""The standard experiments, on the runner and the kernels that `calibrate` uses. See docs/bench.md."""
