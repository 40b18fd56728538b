.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help setup demo train eval export adapt serve serve-docker play human web inspect plot sweep test lint bench lock

READY := .venv/.ready
FLAPPY := .venv/bin/flappy-dqn
UV := $(or $(shell command -v uv),.tools/bin/uv)

# $(call flag,--name,VARIABLE) passes a variable on, quoted, if it is set.
flag = $(if $($2),$1 '$(subst ','\'',$($2))')
RUN = $(call flag,--run-dir,RUN_DIR)
MODEL = $(call flag,--model-dir,MODEL_DIR)
BASE = $(call flag,--model_base_path,MODEL_DIR)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile
	@echo "Variables: MINUTES=2 RUN_DIR=runs/default MODEL_DIR=saved_models/flappy ARGS='more flags'"

setup: $(READY) ## Build .venv (every other target does this when needed)

demo: train export ## Train, export, serve and play
	@$(FLAPPY) play --serve $(call flag,,MODEL_DIR)

train: $(READY) ## Train a policy, or resume
	@$(FLAPPY) train $(RUN) $(call flag,--minutes,MINUTES) $(ARGS)

eval: $(READY) ## Measure a run's skill, or with MODEL_DIR a model's
	@$(FLAPPY) eval $(or $(MODEL),$(RUN)) $(ARGS)

export: $(READY) ## Write the run's best policy as the model's next version
	@$(FLAPPY) export $(RUN) $(MODEL) $(if $(filter demo,$(MAKECMDGOALS)),,$(ARGS))

adapt: $(READY) ## Learn to play GAME: a command line, a URL or an .html file
	@$(FLAPPY) adapt $(call flag,--game,GAME) $(RUN) $(MODEL) $(call flag,--minutes,MINUTES) $(ARGS)

serve: $(READY) ## Serve over REST and gRPC, with the embedded server
	@$(FLAPPY) serve $(BASE) $(ARGS)

serve-docker: ## Serve the same directory with the stock TF Serving image
	MODEL_DIR="$$(cd $(or $(call flag,,MODEL_DIR),saved_models/$(if $(wildcard saved_models/flappy/[0-9]*),flappy,pretrained)) && pwd)" && \
	export MODEL_DIR && SERVING_USER="$$(id -u):$$(id -g)" docker compose -f deploy/compose.yaml up

play: $(READY) ## Watch the served policy play the pygame game
	@$(FLAPPY) play $(call flag,--game,GAME) $(ARGS)

human: $(READY) ## Play it yourself
	@$(FLAPPY) play --human $(ARGS)

web: $(READY) ## Open a browser game that the policy plays
	@$(FLAPPY) web $(BASE) $(ARGS)

inspect: $(READY) ## Write report.html on what a policy has learned
	@$(FLAPPY) inspect $(or $(MODEL),$(RUN)) $(ARGS)

plot: $(READY) ## Overlay learning curves: ARGS='runs/a runs/b'
	@$(FLAPPY) plot $(ARGS)

sweep: $(READY) ## Compare settings over seeds: ARGS=benchmarks/claims.toml
	@$(FLAPPY) sweep $(ARGS)

test: $(READY) ## Run the tests
	.venv/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY) ## Run ruff and mypy
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

bench: $(READY) ## Time the server beside Flask
	@.venv/bin/python -m benchmarks.serving $(ARGS)

lock: | $(UV) ## Regenerate requirements.txt from pyproject.toml
	$(UV) pip compile --quiet --universal --all-extras --no-header pyproject.toml -o requirements.txt

# uv downloads the Python that .python-version names if the machine lacks it.
$(READY): requirements.txt pyproject.toml .python-version | $(UV)
	@echo "Installing into .venv. This happens once."
	@$(UV) venv --quiet --clear .venv || { echo "Install Python 3.14, and run this again."; exit 1; }
	@$(UV) pip install --quiet --python .venv -r requirements.txt -e .
	@touch $@

# From outside the checkout, where .python-version cannot make pyenv ask for a Python that it lacks.
.tools/bin/uv:
	@(cd / && python3 -m venv "$$OLDPWD/.tools") && .tools/bin/pip install --quiet --disable-pip-version-check uv || \
	{ echo "Install uv, or Python 3 with its venv module, and run this again."; exit 1; }
