# Not 3.15, for which onnxruntime has no build yet.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
# One thread for each test process: threads that wait for a busy core are several times slower.
# Three processes fill two cores, because many tests wait for a server. An idle process takes over another's tests.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal

.PHONY: setup demo test test-quick test-slow lint soak benchmarks constraints

setup: .venv/.installed  ## Create .venv, and install Java and Redis if they are missing
	@scripts/install-servers

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

# Compiled now, or where Python writes no bytecode every compute process would take a second longer to start.
.venv/.installed: pyproject.toml constraints.txt $(wildcard model/sortal_model/kernels/*.py) | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt --editable '.[dev]'
	@touch $@

demo: setup  ## The whole loop on this machine
	$(BIN)/sortal demo $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Linting takes the core that is free while one test process trains the version that both need.
test: setup  ## Every check but the slow tests; the tests start their own servers
	@$(MAKE) --no-print-directory --jobs 2 lint test-quick

test-quick: setup
	@scripts/install-servers --tests
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: setup  ## Real outages, changing topics, gigabytes of records, and long trainings
	@scripts/install-servers --tests
	$(PYTEST) -m slow $(ARGS)

soak: setup  ## A million documents, while workers and servers are killed; needs kcat
	$(BIN)/python benchmarks/soak.py $(ARGS)

BENCHMARKS ?= accuracy peer_accuracy teaching awkward_data languages systems paper throughput cascade arithmetic latency overheads interfaces operating \
	training_scale evidence dashboard learning reviewing gate swapping parsing

benchmarks: setup  ## Measure again on DATA, and write the tables of docs/. All of them take most of a day
	$(if $(DATA),,$(error name the folder of data sets, as in DATA=../data))
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py $(DATA) --write $(ARGS) || exit; done

constraints: | $(BIN)/uv  ## Pin the newest releases that pyproject.toml allows
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version $(VERSION) --all-extras \
		--no-header --no-annotate pyproject.toml --output-file constraints.txt
