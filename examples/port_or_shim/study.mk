# A port to Intel's SDK against the whole program in Gramine, after Hasan et al.
ifdef SMALL
PORT_STEPS_PER_CALL ?= 16,256,4096
PORT_TOTAL_STEPS ?= 1000000
PORT_TABLE_MIB ?= 16
else
PORT_STEPS_PER_CALL ?= 16,32,64,128,256,512,1024,4096
PORT_TOTAL_STEPS ?= 20000000
# This exceeds most caches, and still fits the smallest EPC.
PORT_TABLE_MIB ?= 64
endif
PORT_ENCLAVE_SIZE ?= 256M
PORT_SGX_MODE ?= HW

PORT_ARGUMENTS = {steps} $(PORT_TOTAL_STEPS) $(PORT_TABLE_MIB)
PORT_OPTIONS = -L steps $(PORT_STEPS_PER_CALL) --native './port_or_shim $(PORT_ARGUMENTS)' \
	--figure 'rounds_s=calls in ([0-9.]+) s' --figure 'calls=([0-9]+) calls in'

port_or_shim/port_or_shim: port_or_shim/rounds.h port_or_shim/work.h

# The port is always built again, since make cannot tell for which SGX_MODE it was last built.
# It runs by the SDK's own means, so --emulate is only for the shim.
study-port_or_shim: port_or_shim
	$(MAKE) -C port_or_shim -f ../sdk_tally/Makefile --always-make SGX_MODE=$(PORT_SGX_MODE)
	cd port_or_shim && $(SGXPROF) sweep -o $(RESULTS)-port $(filter-out --emulate,$(SWEEP_OPTIONS)) \
		$(PORT_OPTIONS) -- ./app $(PORT_ARGUMENTS)
	cd port_or_shim && $(SGXPROF) sweep -o $(RESULTS)-shim $(SWEEP_OPTIONS) $(PORT_OPTIONS) \
		--set sgx.enclave_size=$(PORT_ENCLAVE_SIZE) -- gramine-sgx port_or_shim $(PORT_ARGUMENTS)
	cd port_or_shim && python3 crossover.py $(RESULTS)-port $(RESULTS)-shim
