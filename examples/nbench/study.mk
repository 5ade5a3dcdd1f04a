# NBench's experiment: ten computations that never leave the enclave. The program is the suite `cpu`
# of `sgxprof bench`, so BENCH_OPTIONS go to that. Add `sdk` to the runners for Intel's SDK.
ifdef SMALL
NBENCH_ROUNDS ?= 2
else
NBENCH_ROUNDS ?= 15
endif
NBENCH_RUNNERS ?= native gramine-sgx

study-nbench:
	cd nbench && $(SGXPROF) bench cpu -o $(RESULTS) \
		--rounds $(NBENCH_ROUNDS) $(NBENCH_RUNNERS:%=--runner %) $(BENCH_OPTIONS)
