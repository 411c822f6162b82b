PYTHON ?= python3
VENV ?= .venv
LEROBOT_PYTHON ?= python3.12
LEROBOT_VENV ?= .venv-lerobot
BIN := $(VENV)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test install lint format docs test-install test-large test-metaworld test-lerobot test-manual
.PHONY: test-environments test-ros test-cluster bench-sizes bench-groot bench-ros bench-precision
.PHONY: base results bench-learned bench-from-cameras bench-from-cameras-lerobot bench-head bench-designs
.PHONY: bench bench-updates bench-wall bench-stock bench-pixels bench-serving bench-safety
.PHONY: bench-deployment bench-fleet bench-scratch bench-dashboard bench-cameras bench-real-sizes

demo: $(VENV)/.runtime ## Train the throwing task. ARGS are passed on, as in ARGS="train.seed=1".
	$(BIN)/smoothrl demo $(ARGS)

test: lint ## Every check that needs no large download.
# The tests start hundreds of processes, which would each compile the package if they may not cache.
	$(BIN)/python -m compileall -q src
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

test-manual: install ## Every command of the README and the manual, in a new clone. Half an hour, and 8 GB.
	$(BIN)/pytest -m manual tests/test_manual.py $(ARGS)

test-ros: install ## Whole runs through ROS 1 and ROS 2.
	OMP_NUM_THREADS=1 $(BIN)/pytest -m ros tests/adapters $(ARGS)

test-cluster: install ## Pre-emption, and deploy/ under each platform's own tools. It needs root.
	OMP_NUM_THREADS=1 $(BIN)/pytest -m cluster tests/launch tests/deploy $(ARGS)

test-large: install ## Real language and vision-language models, about 1 GB.
	$(BIN)/pytest -m large

# Meta-World pins an older MuJoCo, so it has an environment of its own.
.venv-metaworld/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-metaworld
	.venv-metaworld/bin/python $(PIP_INSTALL) "$$(grep ^torch== constraints.txt)" metaworld==3.1.2 --editable ".[groot,ros]"
	touch $@

test-metaworld: .venv-metaworld/.installed ## Pick-place on three seeds; fails under a mean of 80%.
	.venv-metaworld/bin/python benchmarks/learning.py examples/metaworld/config.yaml --seeds 201 202 203 --at-least 0.8

# So has LeRobot, which needs Python 3.12 and an older PyTorch. It is about 6 GB.
# Its extras are for the policies and devices that the tests run. MuJoCo is Meta-World's, for bench-learned.
LEROBOT_POLICIES := async,dataset,diffusion,eo1,groot,peft,pi,smolvla
LEROBOT_DEVICES := dynamixel,feetech,gamepad,hardware,lekiwi,openarms,rebot
$(LEROBOT_VENV)/.installed: pyproject.toml
	test -x $(LEROBOT_VENV)/bin/python || $(LEROBOT_PYTHON) -m venv $(LEROBOT_VENV)
	$(LEROBOT_VENV)/bin/python $(PIP_INSTALL) --editable ".[finetune,lerobot,quantise]" mujoco==3.3.0 hypothesis pytest \
		"lerobot[$(LEROBOT_POLICIES),$(LEROBOT_DEVICES)]==0.6.1"
	touch $@

test-lerobot: install $(LEROBOT_VENV)/.installed ## LeRobot's own policies, robots and teleoperators. Its keyboards need Xvfb.
	OMP_NUM_THREADS=1 $(LEROBOT_VENV)/bin/pytest -m lerobot tests/in_lerobot
	LEROBOT_VENV=$(LEROBOT_VENV) $(BIN)/pytest -m lerobot tests/test_lerobot.py tests/test_lerobot_precision.py tests/demos

$(VENV)/.peers: $(VENV)/.installed
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt stable-baselines3==2.9.2 rtgym==0.16
# For two of Gymnasium's tasks.
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt box2d==2.3.10 pygame-ce==2.5.9 imageio==2.39.0
	touch $@

results: $(VENV)/.peers .venv-metaworld/.installed ## The learning results, in runs/results. It can be stopped and resumed.
	$(BIN)/python benchmarks/results --metaworld .venv-metaworld/bin/python $(ARGS)

.venv-learned/.installed: pyproject.toml constraints.txt
	test -x .venv-learned/bin/python || $(PYTHON) -m venv .venv-learned
	.venv-learned/bin/python $(PIP_INSTALL) "$$(grep ^torch== constraints.txt)" metaworld==3.1.2 ogbench==1.2.2 \
		gym-pusht==0.1.8 "pymunk<7" zarr stable-baselines3==2.9.2 pettingzoo imageio --editable ".[demos,finetune,vision]"
# None is needed whole: gym-hil's other packages are for gamepads, and the rest pin NumPy or MuJoCo.
	.venv-learned/bin/python $(PIP_INSTALL) --no-deps gym-hil==0.1.14 openpi-client==0.1.2 gym-aloha==0.1.5 \
		gymnasium-robotics==1.4.2
	touch $@

test-environments: install .venv-learned/.installed ## gym-hil, gym-aloha, gym-pusht and Fetch, each with a config alone.
	$(BIN)/pytest -m environments tests/test_environments.py

$(LEROBOT_VENV)/.learned: $(LEROBOT_VENV)/.installed
	$(LEROBOT_VENV)/bin/python $(PIP_INSTALL) metaworld==3.1.2
	touch $@

bench-learned: .venv-learned/.installed $(LEROBOT_VENV)/.learned ## Learned policies on public benchmarks. It can be stopped and resumed.
	.venv-learned/bin/python benchmarks/learned/prepare.py $(if $(PUSH_T),--push-t $(PUSH_T))
	$(LEROBOT_VENV)/bin/python benchmarks/learned/pixels/prepare.py
	.venv-learned/bin/python benchmarks/learned --lerobot $(LEROBOT_VENV)/bin/python $(ARGS)

bench-from-cameras: .venv-learned/.installed ## Public benchmarks from cameras alone. It can be stopped and resumed.
	.venv-learned/bin/python benchmarks/from_cameras/prepare.py $(if $(PUSH_T),--push-t $(PUSH_T))
	.venv-learned/bin/python benchmarks/from_cameras $(ARGS)

bench-from-cameras-lerobot: .venv-learned/.installed $(LEROBOT_VENV)/.learned ## The same, with LeRobot's ACT and its SAC too.
	$(LEROBOT_VENV)/bin/python benchmarks/from_cameras/prepare_act.py
	$(MAKE) bench-from-cameras ARGS="--lerobot $(LEROBOT_VENV)/bin/python $(ARGS)"

bench-groot: .venv-metaworld/.installed ## Pick-place through GR00T's protocol. It needs the demonstrations of bench-learned.
	.venv-metaworld/bin/python benchmarks/groot.py

bench-ros: .venv-metaworld/.installed ## The same through ROS 2 in real time. Run it on an idle machine.
	.venv-metaworld/bin/python benchmarks/ros.py

bench-precision: install $(LEROBOT_VENV)/.installed ## Each precision's memory, latency and error. Run it on an idle machine.
	$(BIN)/python benchmarks/precision.py --lerobot $(LEROBOT_VENV)/bin/python $(ARGS)

bench-head: install ## The head's time at a frame. Run it on an idle machine.
	$(BIN)/python benchmarks/head.py

bench-sizes: install ## Memory and disk with large embeddings, and the time to resume a long run.
	$(BIN)/python benchmarks/sizes.py

bench-updates: $(VENV)/.peers ## The learner's speed beside Stable-Baselines3's. Run it on an idle machine.
	$(BIN)/python benchmarks/updates.py

bench: install ## The throw on five seeds; fails under a mean of 95%.
	$(BIN)/python benchmarks/learning.py throw --seeds 201 202 203 204 205 --at-least 0.95

SHORT_REACH := examples/reach/config.yaml train.warmup_episodes=12 train.episodes=36
AVERAGED_THROW := pick-throw model.samples=8 model.seam_frames=4
bench-designs: install ## Both residual algorithms, on a steady error and on the whole throw with averaged samples.
	for task in "$(SHORT_REACH)" "$(AVERAGED_THROW)"; do for name in residual smoothrl; do echo $$task $$name; \
		$(BIN)/python benchmarks/learning.py $$task train.algorithm=$$name --seeds 201 202 203 || exit; done; done

bench-wall: install ## The throw in real time, about 20 minutes. Run it on an idle machine.
	$(BIN)/python benchmarks/wall_clock.py

bench-stock: install ## The throw against a stock openpi server, with and without smoothing.
	$(BIN)/python benchmarks/stock_server.py --seeds 201 202 203

bench-pixels: install ## The throw from pixels on three seeds; fails under a mean of 80%.
	$(BIN)/python benchmarks/learning.py throw-pixels --seeds 201 202 203 --at-least 0.8

bench-serving: install $(LEROBOT_VENV)/.installed ## Batching, the round trip and bad messages.
	$(BIN)/python benchmarks/batching.py
	$(BIN)/python benchmarks/round_trip.py --lerobot $(LEROBOT_VENV)/bin/python
	$(BIN)/python benchmarks/bad_messages.py

bench-safety: install ## Kills, stops, rollback and a soak, about an hour. Linux only.
	$(BIN)/python benchmarks/kills.py
	$(BIN)/python benchmarks/stops.py
	$(BIN)/python benchmarks/rollback.py bad
	$(BIN)/python benchmarks/rollback.py healthy
	$(BIN)/python benchmarks/soak.py

bench-deployment: $(VENV)/.peers ## Channels, a 500 Hz loop, throughput and memory. Run it on an idle machine.
	$(BIN)/python benchmarks/channels.py
	$(BIN)/python benchmarks/frame_cost.py
	$(BIN)/python benchmarks/fast_loop.py
	$(BIN)/python benchmarks/scale.py

bench-fleet: install ## The throw over a bad network, and on Ray. It needs root, iproute2 and nftables.
	$(BIN)/python benchmarks/partition.py
	$(BIN)/python benchmarks/cluster.py

bench-scratch: $(VENV)/.peers ## PPO and DQN beside Stable-Baselines3's, and their built-in tasks. About three hours.
	for rows in peer lander others unseen; do $(BIN)/python benchmarks/from_scratch.py $$rows || exit; done
	for task in cartpole phone quadruped deck sorter; do $(BIN)/python benchmarks/beyond_arms.py $$task || exit; done

bench-cameras: install ## Three cameras at 30 Hz: disk and missed ticks. Run it on an idle machine.
	$(BIN)/python benchmarks/cameras.py

bench-real-sizes: install ## A head that sees three cameras at 30 Hz: ticks, memory and start-up. Run it on an idle machine.
	$(BIN)/python benchmarks/real_sizes.py

bench-dashboard: install ## What the dashboard costs, and how soon it opens. It needs Chromium and an idle machine.
	$(BIN)/python benchmarks/dashboard.py

base: install ## Rebuild the weights of the built-in bases.
	$(BIN)/python -m smoothrl.tasks.throw.recipe
	$(BIN)/python -m smoothrl.tasks.throw_pixels.recipe
	$(BIN)/python -m smoothrl.tasks.pick_throw.recipe
	$(BIN)/python -m smoothrl.tasks.push_puck.recipe
	$(BIN)/python -m smoothrl.tasks.push_puck_pixels.recipe
