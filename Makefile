PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
STAMP := .venv/.ready

# The tests start many processes, each of which would otherwise compile the source anew.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

.PHONY: demo test test-slow lint setup lammps gpu

demo: setup
	$(BIN)/python scripts/train.py --config configs/demo.yaml --overwrite
	$(BIN)/python scripts/predict.py --model runs/demo/model.safetensors data/ethanol_test.xyz --output runs/demo/predictions.xyz

test: setup
	$(PYTEST) -m 'not slow'

test-slow: setup
	$(PYTEST) -m slow

gpu: setup
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no CUDA GPU.")'
	$(BIN)/python -m pytest --cuda -k cuda tests/gpu
	$(BIN)/python scripts/benchmarks/gpu.py $(ARGUMENTS)

lint: setup
	$(BIN)/python -m ruff check
	$(BIN)/python -m ruff format --check
	$(BIN)/python -m mypy

setup: $(STAMP)

# LAMMPS comes with a Python of its own, which is told of the packages in .venv.
# It lacks the headers that the plugin needs, which PyPI's wheel has.
lammps: .venv/lammps/.ready
.venv/lammps/.ready: Makefile | $(STAMP)
	rm -rf .venv/lammps
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/lammps" --channel conda-forge --override-channels \
		'lammps=2025.07.22=cpu_*openmpi*' python=$$($(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")')
	$(BIN)/python -c 'import site; print("import site; site.addsitedir(%r)" % site.getsitepackages()[0])' \
		> "$$(.venv/lammps/bin/python -c 'import site; print(site.getsitepackages()[0])')/venv.pth"
	$(PIP) download --no-deps --dest .venv/lammps lammps==2025.7.22.4.0
	touch $@

# The stamp is written last, so a set-up that fails is tried again.
# torch goes first and alone, so that nothing else pulls in another build of it.
$(STAMP): requirements.txt pyproject.toml
	rm -f $@
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed. Name one, as in: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP) install $(shell grep '^torch==' requirements.txt)
	$(PIP) install --requirement requirements.txt
	$(PIP) install --no-deps --no-build-isolation --editable .
	touch $@
