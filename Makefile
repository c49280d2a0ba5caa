PYTHON ?= python3
LIGHT ?= .venv
DEV ?= .venv-dev

# Programs that .ci/install-tools fetches for the tests, and Debian's daemons.
export PATH := $(PATH):$(CURDIR)/.tools/bin:/usr/sbin

.PHONY: demo test lint bench

demo: $(LIGHT)/.installed
	$(LIGHT)/bin/streamsed demo

test: lint
	.ci/install-tools
	$(DEV)/bin/pytest --numprocesses 3
	.ci/other-versions $(DEV)

lint: $(DEV)/.installed-dev
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

bench: $(DEV)/.installed-dev
	.ci/install-tools
	$(DEV)/bin/python -m benchmarks.speed $(if $(YAMNET),--yamnet $(YAMNET))
	$(DEV)/bin/python -m benchmarks.live
	$(DEV)/bin/python -m benchmarks.scale
	$(DEV)/bin/python -m benchmarks.delay
	$(DEV)/bin/python -m benchmarks.alerts
	$(DEV)/bin/python -m benchmarks.simulation
	$(DEV)/bin/python -m benchmarks.reports
	$(DEV)/bin/python -m benchmarks.phones
	$(if $(YAMNET),$(DEV)/bin/python -m benchmarks.taggers --yamnet $(YAMNET))

$(LIGHT)/.installed: pyproject.toml
	$(PYTHON) -m venv $(LIGHT)
	$(LIGHT)/bin/pip install --disable-pip-version-check --editable .
	touch $@

# One reference scorer is compiled as it installs, and its speed does not matter.
$(DEV)/.installed-dev: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	CFLAGS=-O0 $(DEV)/bin/pip install --quiet --no-compile --disable-pip-version-check --editable ".[torch,teachers,notify,dev]"
	touch $@
