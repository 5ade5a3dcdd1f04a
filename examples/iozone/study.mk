# IOzone's experiment: sequential and random reads and writes, against the size of a record, on
# Gramine's allowed, trusted, encrypted and tmpfs files. The program is the suite `files` of
# `sgxprof bench`, so BENCH_OPTIONS go to that.
ifdef SMALL
IOZONE_RECORDS ?= 4K,16M
IOZONE_ROUNDS ?= 2
else
IOZONE_RECORDS ?= 4K,16K,64K,256K,1M,2M,4M,8M,16M
IOZONE_ROUNDS ?= 15
endif
IOZONE_RUNNERS ?= native gramine-sgx

study-iozone:
	cd iozone && $(SGXPROF) bench files -o $(RESULTS) --sweep $(IOZONE_RECORDS) \
		--rounds $(IOZONE_ROUNDS) $(IOZONE_RUNNERS:%=--runner %) $(BENCH_OPTIONS)
