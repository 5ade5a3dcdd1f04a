# make NAME         builds an example in its folder and, where Gramine is installed, signs it
# make              does so for all that need only a C compiler
# make study-NAME   repeats a published experiment, as ../docs/studies.md describes
# A program in C has the name of its folder. One with a Makefile of its own is built by that.
FOLDERS := $(patsubst %/,%,$(filter-out $(dir $(wildcard */Makefile)),$(wildcard */)))
PROGRAMS := $(foreach name,$(FOLDERS),$(if $(wildcard $(name)/$(name).c),$(name)))
PACKAGED := pipeline python bowtie2 redis lighttpd memcached
LANGUAGES := python_scoring java_ledger node_etl go_quotes rust_csv
# Culprits get their lines from -g, whatever other flags the environment has.
override CFLAGS := -O2 -g -Wall -Wextra $(CFLAGS)
KEY ?= example-key.pem
PIP ?= python3 -m pip
JDK ?= $(realpath $(dir $(realpath $(shell command -v javac)))..)
NODE ?= $(realpath $(shell command -v node))
GRAMINE := $(shell command -v gramine-sgx-sign)
BOWTIE2_DATA := /usr/share/doc/bowtie2/examples

.PHONY: all $(PROGRAMS) $(PACKAGED) $(LANGUAGES)
.SECONDARY:
.SECONDEXPANSION:

all: $(PROGRAMS)
$(PROGRAMS): $$@/$$@
$(PROGRAMS) $(PACKAGED) $(LANGUAGES): $$(if $(GRAMINE),$$@/$$@.manifest.sgx)

%: %.c
	$(CC) $(CFLAGS) -pthread $(if $(findstring openmp,$@),-fopenmp) -o $@ $<

$(foreach name,$(PROGRAMS),$(eval $(name)/$(name).manifest: $(name)/$(name)))
%.manifest: %.manifest.template
	cd $(@D) && gramine-manifest $(VARIABLES) $(<F) $(@F)

%.manifest.sgx: %.manifest $(KEY)
	cd $(@D) && gramine-sgx-sign --quiet --key $(abspath $(KEY)) --manifest $(<F) --output $(@F)

$(KEY):
	gramine-sgx-gen-private-key $@

trusted_reads trusted_reads/trusted_reads.manifest: trusted_reads/records.dat
trusted_reads/records.dat:
	seq -f '%063g' 4096 > $@

encrypted_io: | encrypted_io/vault encrypted_io/scratch
$(LANGUAGES): | $$@/out
python: | python/data
encrypted_io/vault encrypted_io/scratch python/data $(LANGUAGES:=/out):
	mkdir -p $@

python/python.manifest: python/job.py
python/python.manifest python_scoring/python_scoring.manifest: VARIABLES = \
	-Dstdlib=$(shell /usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')

pipeline pipeline/pipeline.manifest: pipeline/job.sh pipeline/title.txt pipeline/visits.csv
pipeline/visits.csv:
	seq 2000 | awk '{ print $$1 ",user" $$1 * $$1 % 97 }' > $@

phases: phases/out/index.bin
phases/out/index.bin:
	mkdir -p $(@D)
	head -c 1280000 /dev/zero > $@

bowtie2 bowtie2/bowtie2.manifest: bowtie2/reads.fq
bowtie2/reads.fq:
	zcat -f $(BOWTIE2_DATA)/reference/lambda_virus.fa* > bowtie2/lambda.fa
	cd bowtie2 && bowtie2-build-s --quiet lambda.fa lambda > /dev/null
	zcat -f $(BOWTIE2_DATA)/reads/reads_1.fq* > $@

libraries = -Dlibraries='$(shell ldd $(1) | awk '$$3 ~ /^\// {print $$1}')'
redis/redis.manifest: VARIABLES = $(call libraries,/usr/bin/redis-server)
memcached/memcached.manifest: VARIABLES = $(call libraries,/usr/bin/memcached)
lighttpd/lighttpd.manifest: VARIABLES = $(call libraries,/usr/sbin/lighttpd)

lighttpd lighttpd/lighttpd.manifest: lighttpd/www/page.txt lighttpd/lighttpd.conf
lighttpd/www/page.txt:
	mkdir -p $(@D)
	seq -f '%063g' 160 > $@

python_scoring python_scoring/python_scoring.manifest: python_scoring/packages
python_scoring/packages:
	$(PIP) install --quiet --target $@ --only-binary :all: --python-version \
		$(shell /usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_python_version())') numpy

java_ledger java_ledger/java_ledger.manifest: java_ledger/classes/Ledger.class
java_ledger/java_ledger.manifest: VARIABLES = -Djdk=$(JDK)
java_ledger/classes/Ledger.class: java_ledger/Ledger.java
	$(JDK)/bin/javac -d $(@D) $<

node_etl/node_etl.manifest: VARIABLES = -Dnode=$(NODE) $(call libraries,$(NODE))

go_quotes go_quotes/go_quotes.manifest: go_quotes/go_quotes
go_quotes/go_quotes: go_quotes/main.go
	cd $(@D) && CGO_ENABLED=0 go build -buildvcs=false -ldflags='-s -w' -o $(@F)

rust_csv rust_csv/rust_csv.manifest: rust_csv/rust_csv
rust_csv/rust_csv: rust_csv/main.rs
	rustc -O -g -o $@ $<

# Each study is a sweep, in the file study.mk of its example's folder. SMALL=1 chooses a few
# short points, and SWEEP_OPTIONS go to `sgxprof sweep`. The results are left in the
# example's folder, under the name in RESULTS.
SGXPROF ?= sgxprof
RESULTS ?= results
SWEEP = $(SGXPROF) sweep -o $(RESULTS) $(SWEEP_OPTIONS)
STUDIES := $(patsubst %/study.mk,study-%,$(wildcard */study.mk))
.PHONY: $(STUDIES)
# Two studies that ran at once would disturb each other's times.
ifneq ($(filter $(STUDIES),$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif
include $(wildcard */study.mk)
