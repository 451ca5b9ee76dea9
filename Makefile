PYTHON ?= python3
VENV ?= .venv
OLDEST ?= .venv-oldest
NEWEST ?= .venv-newest
WINDOWS ?= .venv-windows
TOOLKITS ?= .venv-toolkits
TRACKERS ?= .venv-trackers
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := $(abspath $(VENV))/$(SCRIPTS)
export TF_CPP_MIN_LOG_LEVEL ?= 2

FRONTEND := $(wildcard frontend/src/*.* frontend/src/*/*.*) $(wildcard frontend/*.mjs) frontend/package-lock.json
BUNDLE := tb_lr_plugin/_server/static/index.js
MAIN_JOBS := tests/test_main_job.py tests/oldest/lightning_job.py tests/launch \
	$(addprefix tests/frameworks/,jax/test_orbax.py torch/test_checkpoints.py \
	huggingface/test_snippets.py test_planning.py test_hidden_state.py)

.PHONY: demo test test-fast lint chromium soak fuzz bench
.PHONY: test-oldest test-newest test-windows test-sharded test-browsers test-toolkits test-trackers

demo: $(VENV)/.demo
	rm -rf demo/runs
	"$(BIN)/python" demo/train.py --log-dir demo/runs
	"$(BIN)/tb-lr" runs demo/runs
	"$(BIN)/python" demo/serve.py demo/runs

test: lint chromium $(BUNDLE)
	"$(BIN)/pytest" --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-fast: $(VENV)/.fast
	"$(BIN)/pytest" --fast --numprocesses 2

lint: $(VENV)/.dev frontend/node_modules/.dev
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	cd frontend && PATH="$(BIN):$$PATH" npm run --silent check

chromium: $(VENV)/.dev
	sh .ci/install-chromium "$(BIN)"

soak: $(VENV)/.dev
	"$(BIN)/python" -m tests.record.crashing 200
	TB_LR_SOAK_EXAMPLES=1000 "$(BIN)/pytest" tests/record/best/test_against_a_model.py
	TB_LR_SOAK_EXAMPLES=1000 "$(BIN)/pytest" tests/frameworks/keras/test_guest.py -k ctrl_c
	TB_LR_SAVING_EXAMPLES=600 "$(BIN)/pytest" tests/checkpoints/test_ways_of_saving.py
	TB_LR_GUEST_JOBS=10 TB_LR_GUEST_SEED=soak "$(BIN)/pytest" --numprocesses 2 tests/guest

# DeepSpeed stays out of the environment, since Accelerate would import it in every test.
test-sharded: $(VENV)/.dev
	DS_BUILD_OPS=0 "$(BIN)/pip" install --upgrade --no-deps --target $(VENV)/deepspeed \
		deepspeed einops hjson ninja py-cpuinfo
	TB_LR_DEEPSPEED="$(abspath $(VENV))/deepspeed" "$(BIN)/pytest" tests/frameworks/torch/sharded
	TB_LR_SHARDED=1 "$(BIN)/pytest" tests/frameworks/jax/test_sharded.py

fuzz: $(VENV)/.dev
	TB_LR_FUZZ_EXAMPLES=5000 "$(BIN)/pytest" tests/read/events/test_fuzz.py

bench: $(VENV)/.dev chromium $(BUNDLE)
	sh tests/trackers/install $(TRACKERS) "$(BIN)/python"
	TB_LR_TRACKERS="$(abspath $(TRACKERS))" "$(BIN)/python" -m benchmarks

test-oldest: chromium
	sh tests/oldest/install $(OLDEST) "$(BIN)/python"
	sh tests/oldest/run $(OLDEST)

test-newest: chromium
	sh tests/newest/install $(NEWEST)
	$(NEWEST)/bin/python -m pytest --fast --numprocesses 2
	$(NEWEST)/bin/python -m pytest --numprocesses 2 --dist loadfile $(MAIN_JOBS)

test-windows: $(VENV)/.dev
	sh tests/windows/install $(WINDOWS) "$(BIN)/python"
	TB_LR_SOAK_EXAMPLES=2 $(WINDOWS)/python -m pytest --fast tests/record tests/api tests/cli tests/format tests/launch

test-browsers: $(VENV)/.dev $(BUNDLE)
	sh tests/browser/run-other-browsers $(VENV)

test-toolkits:
	sh tests/toolkits/install $(TOOLKITS) $(PYTHON)
	TB_LR_TOOLKITS=1 "$(abspath $(TOOLKITS))/bin/python" -m pytest tests/toolkits

test-trackers: $(VENV)/.dev
	sh tests/trackers/install $(TRACKERS) "$(BIN)/python"
	TB_LR_TRACKERS="$(abspath $(TRACKERS))" "$(BIN)/pytest" tests/trackers

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --editable ".[tensorflow]" scikit-learn
	touch $@

$(VENV)/.fast: pyproject.toml requirements-fast.txt | $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --editable . --requirement requirements-fast.txt
	touch $@

$(VENV)/.dev: pyproject.toml requirements-dev.txt requirements-fast.txt | $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --editable ".[tensorflow,torch,lightning,huggingface,jax,flax,s3,gcs]" \
		--requirement requirements-dev.txt
	touch $@ $(VENV)/.demo $(VENV)/.fast

frontend/node_modules/.dev: frontend/package-lock.json | $(VENV)/.dev
	cd frontend && PATH="$(BIN):$$PATH" npm ci --ignore-scripts --no-audit --no-fund
	touch $@

$(BUNDLE): $(FRONTEND) | frontend/node_modules/.dev
	cd frontend && PATH="$(BIN):$$PATH" node build.mjs
