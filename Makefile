PREFIX ?= /usr/local
CARGO ?= cargo

RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
STAGE := build/stage
PROGRAMS := fxla fxla-flang
LIBRARIES := libfxla_plugin.so libfxla_runtime.so
XLA := xla_cpu_pjrt.so
PYTHON := $(addprefix benches/,compare sizes chart remote gpu/bench gpu/check gpu/peers.py) tensorize/ir/src/math/fit.py

.PHONY: bench build setup demo gpu-bundle lint test install clean
.NOTPARALLEL:

# build/stage is laid out as an install. `cp -u` leaves unchanged files alone, and removing first spares running programs.
build: setup
	$(CARGO) build --release --workspace
	@mkdir -p $(STAGE)/bin $(STAGE)/lib/fxla
	@cp -pu --remove-destination $(addprefix $(RELEASE)/,$(PROGRAMS)) $(STAGE)/bin
	@cp -pu --remove-destination $(addprefix $(RELEASE)/,$(LIBRARIES)) build/pjrt/$(XLA) $(STAGE)/lib/fxla

setup:
	@scripts/setup

demo: build
	@examples/demo $(STAGE)/bin/fxla-flang

gpu-bundle: build
	@$(MAKE) --no-print-directory -j$(shell nproc) -f benches/gpu/Makefile

bench: build
	benches/run $(STAGE)/bin/fxla-flang

build/lint/bin/mypy: | setup
	/usr/bin/python3 -m venv build/lint
	build/lint/bin/pip install --quiet 'ruff==0.14.*' 'mypy==1.18.*'

lint: setup build/lint/bin/mypy
	build/lint/bin/ruff check --quiet --cache-dir build/ruff --line-length 120 $(PYTHON)
	build/lint/bin/mypy --cache-dir build/mypy --disallow-untyped-defs --ignore-missing-imports --scripts-are-modules $(PYTHON)
	$(CARGO) fmt --all --check
	$(CARGO) clippy --release --workspace --all-targets -- -D warnings
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) clippy --release --manifest-path fuzz/Cargo.toml --target-dir $(dir $(RELEASE)) -- -D warnings

test: lint build
	$(CARGO) test --release --workspace --no-fail-fast

# Symbols are 30% of XLA's plugin.
install: build
	install -D -t "$(DESTDIR)$(PREFIX)/bin" $(addprefix $(STAGE)/bin/,$(PROGRAMS))
	install -D -t "$(DESTDIR)$(PREFIX)/lib/fxla" $(addprefix $(STAGE)/lib/fxla/,$(LIBRARIES))
	install -s -p -t "$(DESTDIR)$(PREFIX)/lib/fxla" $(STAGE)/lib/fxla/$(XLA)
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/fxla" proto/fxla.service proto/fxla.proto
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/fxla" LICENSE $(wildcard *.md docs/*.md)

clean:
	$(CARGO) clean
	rm -rf $(STAGE)
