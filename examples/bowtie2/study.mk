# Bowtie2 against its threads, glibc's malloc arenas and EDMM, after Brescia et al.
ifdef SMALL
BOWTIE2_THREADS ?= 1,2
BOWTIE2_ARENAS ?= 1,4
BOWTIE2_COPIES ?= 1
BOWTIE2_ENCLAVE_SIZE ?= 1G
BOWTIE2_MAX_THREADS ?= 8
else
BOWTIE2_THREADS ?= 1,2,4,8,16,32
BOWTIE2_ARENAS ?= 1,64
BOWTIE2_COPIES ?= 50
# With an arena for each of 32 threads, Bowtie2 reserves nearly 4 GiB.
BOWTIE2_ENCLAVE_SIZE ?= 8G
BOWTIE2_MAX_THREADS ?= 40
endif
BOWTIE2_EDMM ?= false,true
# A thread that finds no room for its arena can stall a run, which then counts as a failed point.
BOWTIE2_TIMEOUT ?= 300

# The file has 10,000 reads, and Bowtie2 aligns it once for each time that it is named.
BOWTIE2_INPUT = $(shell yes reads.fq | head -n $(BOWTIE2_COPIES) | paste -s -d ,)
BOWTIE2_ARGUMENTS = --quiet -p {threads} -x lambda -U $(BOWTIE2_INPUT) -S /dev/null

study-bowtie2: bowtie2
	cd bowtie2 && $(SWEEP) -L threads $(BOWTIE2_THREADS) --timeout $(BOWTIE2_TIMEOUT) \
		--env MALLOC_ARENA_MAX=$(BOWTIE2_ARENAS) --set sgx.edmm_enable=$(BOWTIE2_EDMM) \
		--set sgx.enclave_size=$(BOWTIE2_ENCLAVE_SIZE) --set sgx.max_threads=$(BOWTIE2_MAX_THREADS) \
		--native 'bowtie2-align-s $(BOWTIE2_ARGUMENTS)' -- gramine-sgx bowtie2 $(BOWTIE2_ARGUMENTS)
