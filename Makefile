PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COVERAGE ?= --cov --cov-report term
INSTALL ?= $(BIN)/python -m pip install
PYTEST = -m pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-lowest test-latest quick lint install

demo: $(VENV)/.installed
	$(BIN)/scalegk demo

test: $(VENV)/.installed-test
	$(BIN)/python $(PYTEST) $(COVERAGE) $(TESTS)

# The same tests with the oldest dependencies that pyproject.toml allows, and with the newest that there are.
test-lowest: VERSIONS = --resolution lowest-direct
test-latest: VERSIONS = --overrides without-sgkit.txt
test-latest: export SCALEGK_TEST_LATEST = 1
test-lowest test-latest: test-%:
	$(PYTHON) -m venv --clear $(VENV)-$*
	$(VENV)-$*/bin/python -m pip install --quiet uv
	$(VENV)-$*/bin/uv pip install --python $(VENV)-$* $(VERSIONS) --editable '.[test,s3,slurm]'
	$(VENV)-$*/bin/python $(PYTEST) $(TESTS)

# Tests that pass through every layer and take under a minute, to run while editing.
QUICK = tests/api tests/workflow/test_fit.py tests/workflow/test_predict.py tests/workflow/test_cross_validate.py \
	tests/workflow/test_set_test.py tests/estimators/test_losses.py tests/results tests/planning/test_planner.py \
	tests/inference/reml/test_mixed_model.py tests/kernels/test_family.py tests/kernels/test_state.py \
	tests/linalg/test_cholesky.py tests/genotypes/test_matching.py tests/formats/tables tests/linalg/test_tiled.py

quick: $(VENV)/.installed-test
	$(BIN)/python $(PYTEST) --exitfirst --quiet -k "not cluster" $(QUICK)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
