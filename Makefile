# Every target sets up what it needs in $(VENV).
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
# CI adds tensorrt-rtx, which installs only on Linux and Windows with x86-64.
EXTRAS ?= dev
BIN := $(VENV)/bin

.PHONY: demo test test-thorough lint install-check

demo: $(VENV)/.installed-all
	$(BIN)/tfface pipeline --out=runs/demo
	@echo "To have tfface on your PATH, run: . $(BIN)/activate"

test: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/pytest --numprocesses=2 --dist=worksteal

test-thorough: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m thorough

# mypy and import-linter cannot follow setup.cfg's package_dir, so they read a copy laid out as installed.
lint: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -R tfface build/typed/ && cp -R export configs build/typed/tfface/
	cd build/typed && $(abspath $(BIN))/mypy --config-file=../../pyproject.toml tfface
	cd build/typed && $(abspath $(BIN))/lint-imports --no-cache --no-logo ../../pyproject.toml

install-check: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/python tools/check_install.py

$(VENV)/.installed-%: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
