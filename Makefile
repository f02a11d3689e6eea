TOOLS := $(or $(FERRULE_TOOLS),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ferrule/tools)
PYTHON := $(TOOLS)/python/bin
NODE := node_modules/.bin
TARGET := $(or $(CARGO_TARGET_DIR),target)
# `dev` builds several times as fast, and runs slower.
PROFILE ?= release
CARGO_FLAGS = --profile $(PROFILE) --locked $(if $(filter dev,$(PROFILE)),--no-default-features)
# Parquet turns on features of crates that wasmtime shares, which would then be built twice. So its plugin is built apart.
LAKE := ferrule-plugin-lake
HOST_CRATES := --workspace --exclude $(LAKE)
BLACK_BOX = cargo test $(CARGO_FLAGS) $(HOST_CRATES) --test e2e
AREAS := $(filter-out support,$(patsubst tests/e2e/%/,%,$(wildcard tests/e2e/*/)))
# The black-box tests mostly wait, so more of them run than there are cores.
TEST_THREADS ?= 4
FAULTS ?= 100
SEED ?= 1
SECONDS ?= 60
TEST_PLUGINS := -p ferrule-test-broken -p ferrule-test-malformed -p ferrule-test-probe
GUEST_CRATES := $(patsubst plugins/%/,-p ferrule-plugin-%,$(filter-out plugins/lib-%,$(wildcard plugins/*/))) $(TEST_PLUGINS) -p ferrule-test-released

export FERRULE_TOOLS := $(TOOLS)
export FERRULE_GUEST_DIR := $(abspath $(TARGET)/guest)
# librdkafka's own build would optimise it in every profile.
DEV_CFLAGS := $(CFLAGS) -O0 -g0
ifeq ($(PROFILE),dev)
export CFLAGS := $(DEV_CFLAGS)
endif

ifneq ($(filter-out $(AREAS),$(AREA)),)
$(error There is no area '$(AREA)'. Choose from: $(AREAS))
endif

# In `make bench file-sink footprint`, the words after `bench` or `fuzz` are workloads, not targets.
ifneq ($(filter bench fuzz,$(firstword $(MAKECMDGOALS))),)
WORKLOADS := $(wordlist 2,99,$(MAKECMDGOALS))
.PHONY: $(WORKLOADS)
$(WORKLOADS):
	@:
endif

.PHONY: build run setup dist image reference samples bench bench-build fuzz chaos chaos-broken check lint
.PHONY: test test-full test-versions test-install test-db2 test-hana test-lake test-sdks test-setup test-units deployment-setup

build: setup
	cargo build $(CARGO_FLAGS)

run bench-build: export FERRULE_BUNDLE = datagen,file
run check bench-build: PROFILE = dev
run check bench-build: export CFLAGS := $(DEV_CFLAGS)

run: setup
	cargo build $(CARGO_FLAGS)
	@scripts/run-example $(TARGET)

dist: build
	scripts/dist $(TARGET)/release/ferrule $(TARGET)/dist

image: build
	scripts/image $(TARGET)/release/ferrule $(TARGET)/ferrule-image.tar

setup:
	@scripts/setup-build

# Runs the lints, and every test that needs no server.
check: lint test-sdks test-lake test-units

lint: setup $(TARGET)/python-bindings
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) $(HOST_CRATES) --all-targets -- -D warnings
	cargo clippy --locked -p $(LAKE) --all-targets -- -D warnings
	scripts/guest-cargo clippy -p ferrule-sdk $(GUEST_CRATES) -- -D warnings
	$(PYTHON)/ruff check --no-cache .
	$(PYTHON)/ruff format --no-cache --check .
	MYPYPATH=$(TARGET)/python-bindings $(PYTHON)/mypy --strict --follow-imports=silent \
		--cache-dir=$(TARGET)/mypy sdk/python sdk/templates/*/*.py scripts/bill-of-materials
	rustfmt --check --edition 2024 sdk/templates/rust/*.rs
	@scripts/setup-servers licences node
	$(TOOLS)/licences/bin/cargo-deny --workspace --locked --log-level error check licenses
	$(NODE)/eslint --max-warnings 0 .
	$(NODE)/prettier --log-level warn --check eslint.config.js "rest-api/ui/*.{js,css}" tests/browser "sdk/**/*.{js,ts}"
	$(NODE)/tsc -p .
	$(NODE)/tsc -p sdk/js

# Tests the codecs of the Python and JavaScript SDKs, outside a component.
test-sdks: $(TARGET)/python-bindings
	PYTHONPATH=$(TARGET)/python-bindings:sdk/python $(PYTHON)/python -B -m unittest discover -s sdk/python/tests
	node --test sdk/js/tests/codec.test.js

test-lake:
	cargo test --locked -p $(LAKE) --quiet

test-units: setup
	cargo test $(CARGO_FLAGS) $(HOST_CRATES) --exclude 'ferrule-fuzz*' --quiet --lib
	cargo test $(CARGO_FLAGS) $(HOST_CRATES) --exclude 'ferrule-fuzz*' --quiet --doc

# The downloads and the build run side by side.
test-setup: setup
	@scripts/setup-servers kafka databases mongodb opensearch registry logins lake python vectors odbc strace promtool node chromium & \
		$(BLACK_BOX) --no-run; status=$$?; wait $$! && exit $$status
	scripts/guest-cargo build $(TEST_PLUGINS)
	@rm -rf $(TARGET)/tmp

# Images, Kubernetes and upgrades need large tools and a second build, so a plain `make test` leaves them out.
ifneq ($(if $(AREA),$(filter deployment,$(AREA)),$(FERRULE_TEST_FULL)),)
test: deployment-setup
else
SKIPPED_AREAS := --skip deployment::
endif

deployment-setup:
	@scripts/setup-servers containers ferrule-0.1

ifdef AREA
test: test-setup
	$(BLACK_BOX) -- --test-threads $(TEST_THREADS) $(AREA:%=%::)
else
test: test-setup lint test-sdks test-lake
	cargo test $(CARGO_FLAGS) $(HOST_CRATES) -- --test-threads $(TEST_THREADS) $(SKIPPED_AREAS)
endif

# Asks a real Kafka Connect again for the answers in tests/recorded, and makes the crash runs long.
test-full:
	@scripts/setup-servers kafka connect debezium mongo-connectors mirror-maker apicurio-converters jdk python vectors model
	FERRULE_TEST_FULL=1 $(MAKE) test
	$(if $(AREA),,$(MAKE) test-versions test-install)

test-versions: test-setup
	@tests/versions $(BLACK_BOX) -- --test-threads $(TEST_THREADS)

test-install: dist
	tests/install/archive $(TARGET)/dist
	tests/install/package $(TARGET)/dist
	tests/install/cargo-install $(TARGET)

# Runs the suites that `make test` runs on PostgreSQL on the real server in FERRULE_TEST_SERVER.
test-db2 test-hana: test-%: test-setup
	FERRULE_TEST_LIVE=$* $(BLACK_BOX) -- --test-threads 1 polling::anywhere::$(if $(filter db2,$*),db2,triggers)::

chaos: test-setup
	FERRULE_CHAOS_FAULTS=$(FAULTS) FERRULE_CHAOS_SEED=$(SEED) \
		$(BLACK_BOX) -- --nocapture --test-threads 1 cluster::broker_loss cluster::chaos

# Runs a worker that commits offsets before their records, and passes if the chaos run finds records lost.
# The second step puts the normal binary back.
chaos-broken: test-setup
	-FERRULE_CHAOS_FAULTS=10 FERRULE_FAILPOINT=offsets-before-records $(BLACK_BOX) --features failpoints \
		-- cluster::chaos::with_exactly_once > $(TARGET)/chaos-broken.log 2>&1
	$(BLACK_BOX) --no-run
	grep 'records are lost' $(TARGET)/chaos-broken.log

reference: setup
	FERRULE_WRITE_REFERENCE=1 $(BLACK_BOX) -- reference::the_configuration

# Writes what tests/released lacks for this version, and then opens every release's samples.
samples: test-setup
	scripts/guest-cargo build -p ferrule-test-released
	FERRULE_WRITE_SAMPLES=1 $(BLACK_BOX) -- --test-threads $(TEST_THREADS) released::
	$(BLACK_BOX) -- --test-threads $(TEST_THREADS) released::

fuzz:
	@fuzz/run $(SECONDS) $(WORKLOADS)

bench: setup
	@scripts/setup-servers kafka databases mongodb opensearch registry lake $(if $(BASELINE)$(ALONE),,connect debezium mongo-connectors mirror-maker iceberg-sink jdk)
	FERRULE_BENCH_BASELINE=$(abspath $(BASELINE)) FERRULE_BENCH_ALONE=$(ALONE) \
		cargo bench --locked $(HOST_CRATES) --bench beside-connect -- $(WORKLOADS)

bench-build: setup
	@bench/cold-build

$(TARGET)/python-bindings: $(wildcard wit/*.wit) scripts/requirements.txt
	@scripts/setup-servers python
	@rm -rf $@
	$(PYTHON)/componentize-py -q -d wit -w bundle bindings $@
