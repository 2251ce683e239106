BIN := .venv/bin
NODE_VERSION := 26
# More than the cores, because most tests wait for real-time audio.
JOBS ?= 4

.PHONY: run test test-integration lint models bench venv check-node

run: .venv/.run  ## Serve on http://127.0.0.1:8080. Flags go in ARGS.
	$(BIN)/talkover serve $(ARGS)

# ISOLATE is a command to run the tests under, such as one that gives them a network namespace.
test: models  ## Run the tests that need no other program. pytest's flags go in ARGS.
	$(ISOLATE) $(BIN)/pytest -n $(JOBS) -m 'not live and not integration' $(ARGS)

test-integration: models node_modules  ## Run the tests that need servers, browsers or root.
	$(ISOLATE) $(BIN)/pytest -n 3 -m 'integration and not exclusive' $(ARGS)
	$(ISOLATE) $(BIN)/pytest -m exclusive $(ARGS)

lint: check-node .venv/.dev node_modules  ## Needs Node.js, for the client's types.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/tsc

# SPEECH is a folder of recordings, as docs/performance.md describes. By default speech is synthetic.
bench: models .venv-peer/.ready  ## Compare with Pipecat. It takes about 20 minutes.
	$(ISOLATE) $(BIN)/python -m benchmarks.compare $(SPEECH) --peer .venv-peer/bin/python $(ARGS)

.venv-peer/.ready: benchmarks/peer/requirements.txt .venv/pyvenv.cfg
	$(BIN)/python -m venv --clear .venv-peer
	.venv-peer/bin/pip install uv
	.venv-peer/bin/uv pip install --python .venv-peer/bin/python --requirements $<
	touch $@

models: .venv/.dev
	$(BIN)/talkover models pull --engines local

.venv/.run: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install --editable .
	touch $@

.venv/.dev: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install --editable '.[dev]'
	touch $@ .venv/.run

# The empty recipe makes make compare timestamps after `venv`, so only a new .venv is reinstalled.
.venv/pyvenv.cfg: venv ;

venv:  ## Create .venv on the version in .python-version. PYTHON selects the interpreter.
	@sh scripts/create-venv.sh

check-node:
	@[ "$$(node -p 'parseInt(process.versions.node)' 2>/dev/null || echo 0)" -ge $(NODE_VERSION) ] || \
		{ echo "talkover: make lint needs Node.js $(NODE_VERSION) or later: https://nodejs.org" >&2; exit 1; }

node_modules: package.json | check-node
	npm install
	touch $@
