PYTHON ?= python3
VENV ?= .venv
LEROBOT_PYTHON ?= python3.12
LEROBOT_VENV ?= .venv-lerobot
BIN := $(VENV)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test install lint format docs test-install test-large test-metaworld test-lerobot test-manual
.PHONY: test-environments test-ros test-cluster test-oldest base bench

demo: $(VENV)/.runtime ## Train the throwing task. ARGS are passed on, as in ARGS="train.seed=1".
	$(BIN)/smoothrl demo $(ARGS)

test: lint ## Every check that needs no large download.
# The tests start hundreds of processes, which would each compile the package if they may not cache.
	$(BIN)/python -m compileall -q src tests/support
# Three workers keep two cores busy, since many tests wait for a robot's clock.
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist worksteal $(ARGS)

install: $(VENV)/.installed

# The package with no extras, which is all that the demo needs.
$(VENV)/.runtime: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "smoothrl needs Python 3.10 or newer: set PYTHON=")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable .
	touch $@

# Every extra but LeRobot's, and the tools for tests and linting.
$(VENV)/.installed: $(VENV)/.runtime
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable ".[dev]"
# The tests' peer. It pins NumPy below 2, which its client and codec do not need.
	$(BIN)/python $(PIP_INSTALL) --no-deps openpi-client==0.1.2
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: install ## The defaults in docs/configuration.md, from the schema.
	$(BIN)/python docs/reference.py

test-install: install ## The wheel, a git URL and the light install, each in a new environment; and a released agent.
	$(BIN)/pytest -m install tests/test_install.py tests/fleet/test_agents.py

# Every extra but LeRobot's, which has its own target, and Ray's, whose oldest version is the pinned one.
OLDEST_EXTRAS := alerts,android,demos,export,finetune,groot,quantise,redis,ros,serve,vision,wandb
OLDEST_INSTALL := $(BIN)/uv pip install --quiet --python .venv-oldest
test-oldest: install ## The oldest allowed Python and dependencies. About 6 GB.
	test -x .venv-oldest/bin/python || $(BIN)/uv venv --quiet --python 3.10 .venv-oldest
	$(OLDEST_INSTALL) --upgrade --resolution lowest-direct --only-binary :all: --requirements pyproject.toml --extra $(OLDEST_EXTRAS)
	$(BIN)/uv pip freeze --quiet --python .venv-oldest --exclude-editable > .venv-oldest/held.txt
	$(OLDEST_INSTALL) --constraints .venv-oldest/held.txt dm-tree hypothesis imagecodecs jsonschema mcap-ros2-support pytest tensorboard
	$(OLDEST_INSTALL) --no-deps openpi-client==0.1.2 --editable .
	OMP_NUM_THREADS=1 .venv-oldest/bin/pytest -m oldest tests/test_oldest.py $(ARGS)

test-manual: install ## Every command of the README and the manual, in a new clone. Half an hour, and 8 GB.
	$(BIN)/pytest -m manual tests/test_manual.py $(ARGS)

test-ros: install ## Whole runs through ROS 1 and ROS 2, and the tests over Fast DDS. .ci/run installs what they need.
	OMP_NUM_THREADS=1 $(BIN)/pytest -m ros tests/adapters $(ARGS)

test-cluster: install ## Pre-emption, and deploy/ under each platform's own tools. It needs root.
	OMP_NUM_THREADS=1 $(BIN)/pytest -m cluster tests/launch tests/deploy $(ARGS)

test-large: install ## Real language and vision-language models, about 1 GB.
	$(BIN)/pytest -m large

test-metaworld: install ## Pick-place on three seeds; fails under a mean of 80%.
	$(BIN)/python -m benchmarks run metaworld-example --again --records runs/test-metaworld

# LeRobot needs Python 3.12 and an older PyTorch, so it has an environment of its own. It is about 6 GB.
# Its extras are for the policies and devices that the tests run. MuJoCo is Meta-World's, for the benchmarks.
LEROBOT_POLICIES := async,dataset,diffusion,eo1,groot,peft,pi,smolvla
LEROBOT_DEVICES := dynamixel,feetech,gamepad,hardware,lekiwi,openarms,rebot
$(LEROBOT_VENV)/.installed: pyproject.toml
	test -x $(LEROBOT_VENV)/bin/python || $(LEROBOT_PYTHON) -m venv $(LEROBOT_VENV)
	$(LEROBOT_VENV)/bin/python $(PIP_INSTALL) --editable ".[finetune,lerobot,quantise]" mujoco==3.3.0 hypothesis pytest \
		"lerobot[$(LEROBOT_POLICIES),$(LEROBOT_DEVICES)]==0.6.1"
# The last LeRobot that writes format v2.1, which a test puts first on its path.
	$(LEROBOT_VENV)/bin/python $(PIP_INSTALL) --no-deps --upgrade --target $(LEROBOT_VENV)/older \
		lerobot==0.3.3 datasets==3.6.0 jsonlines
	touch $@

test-lerobot: install $(LEROBOT_VENV)/.installed ## LeRobot's own policies, robots and teleoperators. Its keyboards need Xvfb.
	OMP_NUM_THREADS=1 $(LEROBOT_VENV)/bin/pytest -m lerobot tests/in_lerobot
	LEROBOT_VENV=$(LEROBOT_VENV) $(BIN)/pytest -m lerobot tests/test_lerobot.py tests/test_lerobot_precision.py tests/demos

$(VENV)/.peers: $(VENV)/.installed
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt stable-baselines3==2.9.2 rtgym==0.16
# For two of Gymnasium's tasks.
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt box2d==2.3.10 pygame-ce==2.5.9 imageio==2.39.0
	touch $@

# Other projects' simulators. Meta-World pins an older MuJoCo.
.venv-learned/.installed: pyproject.toml constraints.txt
	test -x .venv-learned/bin/python || $(PYTHON) -m venv .venv-learned
	.venv-learned/bin/python $(PIP_INSTALL) "$$(grep ^torch== constraints.txt)" metaworld==3.1.2 ogbench==1.2.2 \
		gym-pusht==0.1.8 "pymunk<7" zarr stable-baselines3==2.9.2 pettingzoo imageio --editable ".[demos,finetune,groot,ros,vision]"
# None is needed whole: gym-hil's other packages are for gamepads, and the rest pin NumPy or MuJoCo.
	.venv-learned/bin/python $(PIP_INSTALL) --no-deps gym-hil==0.1.14 openpi-client==0.1.2 gym-aloha==0.1.5 \
		gymnasium-robotics==1.4.2
	touch $@

test-environments: install .venv-learned/.installed ## gym-hil, gym-aloha, gym-pusht and Fetch, each with a config alone.
	$(BIN)/pytest -m environments tests/test_environments.py

$(LEROBOT_VENV)/.learned: $(LEROBOT_VENV)/.installed
	$(LEROBOT_VENV)/bin/python $(PIP_INSTALL) metaworld==3.1.2
	touch $@

bench: install ## List, run or resume experiments, or write their page, as in ARGS="run speed head". See benchmarks/README.md.
	$(BIN)/python -m benchmarks $(or $(ARGS),list)

base: install ## Rebuild the weights of the built-in bases.
	$(BIN)/python -m smoothrl.tasks.throw.recipe
	$(BIN)/python -m smoothrl.tasks.throw_pixels.recipe
	$(BIN)/python -m smoothrl.tasks.pick_throw.recipe
	$(BIN)/python -m smoothrl.tasks.push_puck.recipe
	$(BIN)/python -m smoothrl.tasks.push_puck_pixels.recipe
