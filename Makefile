# make demo       record an example, forecast it, and explain a shipped Gramine recording
# make test       run the tests; those that need Gramine are skipped without it
# make lint       ruff, mypy and the rules for imports
# make wheel      wheels that need no compiler, in dist/ (needs micromamba)
# make benchmark  the speed of reading profiles, beside perf (needs Gramine)
# make probe      what recording costs the program; CASES=go runs one case (needs Gramine, and each language)
# make hangs      whether a program outlasts a stopped or killed sgxprof (needs Gramine and the SDK)
# make accuracy   the budget against planted delays (needs Gramine)
# make languages  the frames of Python, Java and JavaScript (needs Gramine, a JDK, Maven and Node)
# make advice     what following the advice really saves (needs Gramine, and each language)
# make proofs     the savings of record --prove against planted delays (needs Gramine)
# make bypass     store bypass against loops that suffer from it (needs Gramine)
# make timeline   phases, stalls, and the cost of long runs (needs Gramine)
# make requests   a server's percentiles against its client's, and planted stalls (needs Gramine, and Go)
# make memory     what fills an enclave, beside heaptrack and memray (needs Gramine, and each language)
# make sdk        what recording a program of Intel's SDK costs, and how well its causes are sized (needs the SDK)
# make forecasts  forecasts against real Gramine and published runs (needs Gramine)
# make templates  whether the forecast's template runs Debian's programs unedited (needs Gramine)
# make loop       tune, diff and the report against planted delays (needs Gramine)
# make sweeps     the knees that sweep finds, and what it costs (needs Gramine)
# make pastes     import of long logs, and lint against Gramine's own verdict (needs Gramine)
# make failures   the reasons and mends for broken set-ups (needs Gramine)
# make endings    how often an encrypted file survives the end of a run (needs Gramine, and root)
# make serving    how serve copes with bad clients, and what a profile costs (needs Gramine)
# make monitoring the metrics against the ledger, and what scraping costs (needs Gramine)
# make harness    bench against planted delays (needs Gramine)

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PACKAGES := build-essential python3-venv python3-dev libdw-dev libelf-dev strace perf
FOLDERS := analyzers collectors core kernels manifests tools
INPUTS := pyproject.toml setup.py $(wildcard collectors/native/*.[ch] collectors/native/*/* emulator/* probe/*/*)

.PHONY: demo test lint wheel benchmark serving probe hangs accuracy languages advice proofs bypass timeline requests memory sdk occlum forecasts templates loop sweeps pastes failures endings monitoring harness clean

.venv/installed: $(INPUTS)
	@.ci/packages $(PACKAGES)
	@rm -f collectors/*.so
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@$(BIN)/python -m compileall -q $(FOLDERS)
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

demo: .venv/installed
	@rm -rf build/demo && mkdir -p build/demo
	$(CC) -O2 -g -o build/demo/small_writes examples/small_writes/small_writes.c
	@printf '\n== A forecast, from a native run on this machine ==\n'
	cd build/demo && $(BIN)/sgxprof record -o native -- ./small_writes 300000 < /dev/null
	$(BIN)/sgxprof explain build/demo/native
	@$(BIN)/sgxprof flame build/demo/native -o build/demo/native.svg --view ocalls
	@printf '\n== The same program in Gramine: a shipped recording, made on emulated hardware ==\n'
	$(BIN)/sgxprof explain examples/recording
	$(BIN)/sgxprof flame examples/recording --view ocalls -o build/demo/ocalls.svg

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# mypy cannot follow setuptools' mapping of folders to packages, so it is given a tree of links.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p build/tree/sgxprof && ln -sfn $(addprefix $(CURDIR)/,$(FOLDERS)) build/tree/sgxprof/
	cd build/tree && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml $(addprefix -p sgxprof.,$(FOLDERS))
	cd build/tree && $(BIN)/lint-imports --config $(CURDIR)/pyproject.toml --no-cache

wheel:
	.ci/wheel

benchmark: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.speed

probe: .venv/installed-dev
	@.ci/packages redis-server apache2-utils
	$(BIN)/python -m tests.benchmarks.probe $(CASES)

hangs: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.hangs

accuracy: .venv/installed-dev
	@.ci/packages bowtie2 bowtie2-examples
	$(BIN)/python -m tests.benchmarks.accuracy

languages: .venv/installed-dev
	$(BIN)/pip install --quiet py-spy
	$(BIN)/python -m tests.benchmarks.languages

advice: .venv/installed-dev
	@.ci/packages bowtie2 bowtie2-examples apache2-utils sqlite3 nginx lighttpd redis-server memcached \
		mariadb-server python3-fastapi python3-uvicorn python3-flask python3-gunicorn
	$(BIN)/python -m tests.benchmarks.advice
	$(BIN)/python -m tests.benchmarks.stock

proofs: .venv/installed-dev
	@.ci/packages bowtie2 bowtie2-examples redis-server
	$(BIN)/python -m tests.benchmarks.proofs

bypass: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.store_bypass

timeline: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.timeline

requests: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.requests

memory: .venv/installed-dev
	@.ci/packages heaptrack sqlite3 perl jq xz-utils
	$(BIN)/pip install --quiet memray numpy
	$(BIN)/python -m tests.benchmarks.memory

sdk: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.sdk

occlum: .venv/installed-dev
	@.ci/packages bowtie2 bowtie2-examples
	$(BIN)/python -m tests.benchmarks.occlum

forecasts: .venv/installed-dev
	@.ci/packages bowtie2 bowtie2-examples redis-server lighttpd apache2-utils memcached nginx-light libsqlite3-dev dpkg-dev
	.ci/kvtest
	$(BIN)/python -m tests.benchmarks.forecast

templates: .venv/installed-dev
	@.ci/packages sqlite3 perl nginx-light redis-server git xz-utils openssl lighttpd
	$(BIN)/python -m tests.benchmarks.templates

loop: .venv/installed-dev
	@.ci/packages bowtie2 bowtie2-examples redis-server
	$(BIN)/python -m tests.benchmarks.loop

sweeps: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.sweeps

pastes: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.pastes
	$(BIN)/python -m tests.benchmarks.lint

failures: .venv/installed-dev
	@.ci/packages nginx-light redis-server sqlite3 wrk
	$(BIN)/python -m tests.benchmarks.failures

endings: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.endings

monitoring: .venv/installed-dev
	@.ci/packages prometheus
	$(BIN)/python -m tests.benchmarks.monitoring

harness: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.harness

serving: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.serving

clean:
	rm -rf .venv build dist *.egg-info collectors/*.so
