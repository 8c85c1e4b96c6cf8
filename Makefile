PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN = .venv/bin
# SAM has a virtual environment of its own, because its pins clash with the trainer's.
SAM_VERSION = 1.170.0

.PHONY: demo test test-fast lint mutants image-test constraints docs

demo: .venv/with-local
	$(BIN)/spotrl run examples/cartpole.yaml --interrupt primary@3 --out out/demo

# Tests start hundreds of processes, which should not each compile the source.
test: lint .venv-sam/installed
	$(BIN)/python -m compileall -q client functions layers trainer
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --durations 10

test-fast: .venv/with-dev
	$(BIN)/pytest --numprocesses 2 -m "not slow"

lint: .venv/with-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Takes about half an hour. MUTANTS="SEED COUNT" draws others.
mutants: .venv/with-dev .venv/with-mutants
	$(BIN)/python -m simulator.mutants $(MUTANTS)

# Needs root, buildah and debootstrap.
image-test: .venv/with-dev
	$(BIN)/pytest tests/image/in_the_image.py --timeout 3600

constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
	PYTHONPATH=tests $(BIN)/python -m support.packages > trainer/packages.txt

docs: .venv/with-dev
	$(BIN)/spotrl schema > docs/spec.schema.json
	PYTHONPATH=tests $(BIN)/python -m support.settings_page

.venv/with-%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@

.venv-sam/installed:
	$(PYTHON) -m venv .venv-sam
	.venv-sam/bin/pip install --quiet --no-compile aws-sam-cli==$(SAM_VERSION)
	touch $@
