# rclpy's wheels need the Python of .python-version, whatever python3 is. `make PYTHON=...` overrides it.
PYTHON = $$(scripts/find_python.sh)
VENV = .venv
BIN = $(VENV)/bin
PACKAGES = active_gaze gaze_common pan_tilt_pose superellipsoid_gaze

.PHONY: install demo test lint wheel-demo

install: $(VENV)/.installed

$(VENV)/pyvenv.cfg: .python-version
	python=$(PYTHON) && "$$python" -m venv --clear $(VENV)

$(VENV)/.installed: $(VENV)/pyvenv.cfg setup.py constraints.txt
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[ros,dynamixel,onvif,test,dev]'
	touch $@

demo: install
	$(BIN)/active-gaze demo

# In collection order, since by default the files with few tests, which are the slowest, would come last.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The demo from a built wheel, in a new environment outside the checkout, so it can run beside `install`.
# numba validates a compiled kernel by its source's hash, so the demo's kernels are kept for the tests.
wheel-demo: $(VENV)/pyvenv.cfg
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && mkdir "$$scratch/source" && \
	git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$$scratch/source" && \
	for name in builder env; do $(BIN)/python -m venv "$$scratch/$$name"; done && cd "$$scratch" && \
	builder/bin/pip install --quiet build && builder/bin/python -m build --outdir . source >/dev/null && \
	env/bin/pip install --quiet "$$(ls *.whl)[ros]" && \
	env/bin/active-gaze demo && test -s out/report.html && \
	cd env/lib/python3*/site-packages && find $(PACKAGES) -name '*.nb[ic]' -exec cp --parents -t "$(CURDIR)" {} +
