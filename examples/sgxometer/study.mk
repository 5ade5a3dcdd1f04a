# SGXoMeter's experiment (Mahhouk et al.): cryptography in an enclave of Intel's SDK, against the size
# of the message or the key. The program is the suite `mbedtls` of `sgxprof bench`, so BENCH_OPTIONS
# go to that. It needs libmbedtls-dev, and the SDK in SGX_SDK. Without SGX, use the runner `sdk-sim`.
ifdef SMALL
SGXOMETER_ROUNDS ?= 2
else
SGXOMETER_ROUNDS ?= 15
endif
SGXOMETER_RUNNERS ?= native sdk

study-sgxometer:
	cd sgxometer && $(SGXPROF) bench mbedtls -o $(RESULTS) \
		--rounds $(SGXOMETER_ROUNDS) $(SGXOMETER_RUNNERS:%=--runner %) $(BENCH_OPTIONS)
