# TensorFlow has no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
WEED := $(VENV)/servers/bin/weed

.PHONY: demo test slow lint frameworks floors stores kills benchmarks rehearsal dummy-data

demo: $(VENV)/.ready
	$(BIN)/tfds build nsynth_windowed/w5120_h2048_demo --data_dir .demo
	TFDS_DATA_DIR=.demo $(BIN)/python examples/first_batch.py

# The tests start hundreds of processes, each of which might else compile the package again.
test: $(VENV)/.ready-test
	$(BIN)/python -m compileall -q nsynth_windowed
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow"

# Those that start large frameworks anew: the manual, the examples, installs, Beam and Lightning.
slow: $(VENV)/.ready-test
	$(BIN)/python -m pytest -n 2 -m slow

lint: $(VENV)/.ready-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# PyTorch, Lightning, JAX and Grain, without which their tests skip.
frameworks: $(VENV)/.ready-frameworks

kills: $(VENV)/.ready-test
	NSYNTH_WINDOWED_KILLS=120 $(BIN)/python -m pytest -n 2 \
		tests/test_kills.py tests/test_transfer.py

# The tests of URLs again, on a real S3 server.
stores: $(VENV)/.ready-test $(WEED)
	NSYNTH_WINDOWED_WEED=$(abspath $(WEED)) $(BIN)/python -m pytest -n 2 --dist loadfile \
		tests/test_urls.py tests/test_transfer.py tests/test_destinations.py \
		tests/test_versions.py tests/test_remove.py

# The tests, on the oldest release that setup.cfg allows of each library.
floors:
	$(PYTHON) -m venv $(VENV)-floors
	sed -nE '/^install_requires/,/^$$/s/^ +([a-z0-9-]+) >=([0-9.]+).*/\1==\2/p' setup.cfg \
		> $(VENV)-floors/pins.txt
	$(VENV)-floors/bin/python -m pip install --quiet --constraint $(VENV)-floors/pins.txt \
		--editable ".[test]"
	$(VENV)-floors/bin/python -m pytest -n 2 --dist loadfile

benchmarks: $(VENV)/.ready-benchmarks frameworks $(WEED)
	$(BIN)/python -m pip install --quiet --no-deps litdata
	PATH="$(abspath $(dir $(WEED))):$$PATH" $(BIN)/python -m benchmarks $(ARGS)

rehearsal: $(VENV)/.ready
	$(BIN)/python -m benchmarks.rehearsal $(ARGS)

dummy-data: $(VENV)/.ready
	$(BIN)/python tests/dummy.py

$(WEED): | $(VENV)/.ready
	micromamba create --quiet --yes --prefix $(abspath $(VENV))/servers \
		--override-channels --channel conda-forge seaweedfs rclone

$(VENV)/.ready: setup.cfg setup.py nsynth_windowed.pth
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.ready-%: $(VENV)/.ready
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
