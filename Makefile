PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

# uv installs no byte code, and without it each process that a test starts takes three times as long to import PyTorch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-python test-javascript lint browser weights

run: .venv/app
	$(BIN)/deepfake-loc app

test: lint test-javascript test-python

test-javascript: node_modules/.package-lock.json
	npm test

# The MALLOC_ variables make glibc reuse large blocks, instead of faulting in new pages for every tensor.
test-python: browser
	OMP_NUM_THREADS=1 MALLOC_TRIM_THRESHOLD_=500000000 MALLOC_MMAP_THRESHOLD_=500000000 \
		$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run lint

# Node.js is needed only to check and test the JavaScript.
node_modules/.package-lock.json: package.json package-lock.json
	npm ci

# The tests drive Debian's headless Chromium for root, and otherwise the Chromium on PATH or Playwright's own.
browser: .venv/dev
	@command -v chromium-headless-shell >/dev/null || \
	if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; \
	then apt-get update -qq && apt-get install -y -qq chromium-headless-shell; \
	else command -v chromium >/dev/null || $(BIN)/playwright install chromium; fi

.venv/app: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

# uv unpacks PyTorch's 3 GB several times faster than pip.
.venv/dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
	$(BIN)/uv pip install -q --python $(BIN)/python -e '.[dev]'
	touch $@ .venv/app

# The shipped weights' recipe; docs/train.md explains it.
HOLD_OUT ?= picovoice piper-cori piper-cori-tts phase-vocoder tiled \
	s2 s29 s33 bobmenendez kellyayotte mikecrapo obama elastic few-poses
DFL := $(BIN)/deepfake-loc
# Each count is divided by this, for a quick trial.
SHRINK ?= 1
n = $$(($(1) / $(SHRINK)))

weights: .venv/app
	$(BIN)/pip install -e '.[forge]'
	$(DFL) forge --out $(WORK)/speech --speech $(SPEECH) --speech-clips $(call n,35800) --validation-share 0.05 \
		--pairs $(call n,30000) --noise $(NOISE) --lyra $(LYRA) --mimi --sentences $(SENTENCES) \
		--kokoro-voices $(KOKORO) --hold-out $(HOLD_OUT)
	$(DFL) forge --out $(WORK)/video --video $(VIDEO) --video-clips $(call n,11400) --validation-share 0.087 \
		--noise $(NOISE) --hold-out $(HOLD_OUT)
	$(DFL) pretrain $(WORK)/speech --out $(WORK)/pitch --steps $(call n,4500)
	$(DFL) train $(WORK)/speech --out $(WORK)/sound --model t3tracer hbmnet.audio --steps $(call n,8400) \
		--skip-calibration --init $(WORK)/pitch
	$(DFL) train $(WORK)/video --out $(WORK)/faces --model hbmnet.visual --steps $(call n,20500) --skip-calibration \
		--cache $(WORK)/crops
	$(BIN)/python scripts/extract_speech.py $(CLONES) $(WORK)/labelled
	$(DFL) forge --out $(WORK)/generators --labelled-speech $(WORK)/labelled --speech $(SPEECH) --noise $(NOISE) \
		--speech-clips $(call n,15400) --validation-share 0.091 --hold-out picovoice
	$(DFL) train $(WORK)/generators --out $(WORK)/tuned --model t3tracer hbmnet.audio --steps $(call n,2300) \
		--skip-calibration --init $(WORK)/sound --set training.train_pitch=true --set training.rate_share=0.45
	$(DFL) train $(WORK)/video --out $(WORK)/both --model hbmnet.fused --steps $(call n,350) --skip-calibration \
		--cache $(WORK)/crops --init $(WORK)/tuned $(WORK)/faces
	test -e $(WORK)/probed.safetensors || \
		$(DFL) probe $(WORK)/generators --weights $(WORK)/both --out $(WORK)/probed.safetensors
	$(DFL) calibrate $(WORK)/probed.safetensors $(WORK)/generators $(WORK)/video --out $(WORK)/weights.safetensors \
		$(if $(MEASURE),--measure-on $(MEASURE))
