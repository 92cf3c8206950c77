# Every target does its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
ASCEND_WHEELS := .venv/ascend-wheels/.downloaded

.PHONY: install demo test lint ascend-wheels

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/sage demo

test: $(INSTALLED)
	@# The models in tests are too small to keep two threads busy.
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The Ascend checks read these as archives. Installed without CANN, torch-npu breaks torch.
ascend-wheels: $(ASCEND_WHEELS)

$(ASCEND_WHEELS): | $(INSTALLED)
	for wheel in torch-npu==2.7.1.post11 torch-npu==2.14.0 mx-driving==26.2.0.post2; do \
		$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: \
			--python-version 3.11 --dest $(@D) $$wheel || exit; \
	done
	touch $@

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@# The MM libraries bring a second OpenCV, which needs libGL. The one installed last is used.
	$(BIN)/python -m pip install --quiet --force-reinstall --no-deps \
		$$($(BIN)/python -m pip freeze | grep ^opencv-python-headless==)
	touch $@
