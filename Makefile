PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test install lint format test-install test-metaworld bench bench-wall base

demo: install ## Train the throwing task. ARGS are passed on, as in ARGS="train.seed=1".
	$(BIN)/smoothrl demo $(ARGS)

test: lint ## Every check that needs no large download.
	$(BIN)/pytest -n 2 $(ARGS)

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "smoothrl needs Python 3.10 or newer: set PYTHON=")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable ".[dev]"
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

test-install: install ## The wheel, a git URL and the light install, each in a new environment.
	$(BIN)/pytest -m install tests/test_install.py

# Meta-World pins an older MuJoCo, so it has an environment of its own.
.venv-metaworld/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-metaworld
	.venv-metaworld/bin/python $(PIP_INSTALL) "$$(grep ^torch== constraints.txt)" metaworld==3.1.2 --editable .
	touch $@

test-metaworld: .venv-metaworld/.installed ## Pick-place on three seeds; fails under a mean of 80%.
	.venv-metaworld/bin/python benchmarks/learning.py examples/metaworld/config.yaml --seeds 101 102 103 --at-least 0.8

bench: install ## The throw on five seeds; fails under a mean of 90%.
	$(BIN)/python benchmarks/learning.py throw --seeds 101 102 103 104 105 --at-least 0.9

bench-wall: install ## The throw in real time, about 20 minutes. Run it on an idle machine.
	$(BIN)/python benchmarks/wall_clock.py
	$(BIN)/python benchmarks/waiting.py

base: install ## Rebuild the weights of the throw's base.
	$(BIN)/python -m smoothrl.tasks.throw.recipe
