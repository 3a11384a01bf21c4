PREFIX ?= /usr/local
CARGO ?= cargo

RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
STAGE := build/stage
PROGRAMS := fxla fxla-flang
LIBRARIES := libfxla_plugin.so libfxla_runtime.so
XLA := xla_cpu_pjrt.so
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PACKAGE := fxla-$(VERSION)-linux-x86_64
COMPLETIONS := share/bash-completion/completions/fxla share/zsh/site-functions/_fxla share/fish/vendor_completions.d/fxla.fish
MODULE := lib/fxla/libfxla_module.a lib/fxla/modules/fxla.mod
EXTRAS := $(MODULE) lib/fxla/libfxla_by_path.so lib/pkgconfig/fxla.pc lib/cmake/fxla/fxla-config.cmake share/fxla/fxla.service share/fxla/fxla.proto $(COMPLETIONS)
PYTHON := $(addprefix benches/,compare everyday/whole_runs sizes chart remote unported library loopback.py gpu/visit) $(wildcard benches/gpu/*.py) tensorize/math/fit.py

.PHONY: bench build setup demo gpu-bundle lint tools test install package clean
.NOTPARALLEL:

# build/stage is laid out as an install. `cp -u` leaves unchanged files alone, and removing first spares running programs.
build: setup $(STAGE)/$(firstword $(MODULE))
	$(CARGO) build --release --workspace
	@mkdir -p $(STAGE)/bin $(STAGE)/lib/fxla
	@cp -pu --remove-destination $(addprefix $(RELEASE)/,$(PROGRAMS)) $(STAGE)/bin
	@cp -pu --remove-destination $(addprefix $(RELEASE)/,$(LIBRARIES)) build/pjrt/$(XLA) $(STAGE)/lib/fxla
	@mkdir -p $(addprefix $(STAGE)/,$(dir $(EXTRAS)))
	@cp packaging/by_path.ld $(STAGE)/lib/fxla/libfxla_by_path.so
	@cp packaging/fxla-config.cmake $(STAGE)/lib/cmake/fxla
	@cp packaging/fxla.service proto/fxla.proto $(STAGE)/share/fxla
	@flags=$$($(STAGE)/bin/fxla-flang --showme:link | sed 's|,-L[^,]*|,-L$${libdir}|; s|-rpath,[^,]*|-rpath,$${libdir}|') && \
		sed "s|@VERSION@|$(VERSION)|; s|@LINK_FLAGS@|$$flags|" packaging/fxla.pc > $(STAGE)/lib/pkgconfig/fxla.pc
	@$(foreach file,$(COMPLETIONS),$(STAGE)/bin/fxla completions $(firstword $(subst -, ,$(word 2,$(subst /, ,$(file))))) > $(STAGE)/$(file) &&) true

$(STAGE)/$(firstword $(MODULE)): $(wildcard library/fortran/*) | setup
	@mkdir -p $(@D)/modules
	flang-22 -O2 -fPIC -Werror -c library/fortran/fxla.F90 -module-dir $(@D)/modules -o build/fxla_module.o
	ar rcs $@ build/fxla_module.o

setup:
	@scripts/setup

demo: build
	@examples/demo $(STAGE)/bin/fxla-flang

gpu-bundle: build
	@$(MAKE) --no-print-directory -j$(shell nproc) -f benches/gpu/Makefile

bench: build
	benches/run $(STAGE)/bin/fxla-flang

tools: setup
	@scripts/test-tools

lint: tools
	build/tools/bin/ruff check --quiet --cache-dir build/ruff --line-length 120 $(PYTHON)
	build/tools/bin/mypy --cache-dir build/mypy --disallow-untyped-defs --ignore-missing-imports --scripts-are-modules $(PYTHON)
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
	for file in $(EXTRAS); do install -D -m 644 $(STAGE)/$$file "$(DESTDIR)$(PREFIX)/$$file" || exit; done
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/fxla" LICENSE $(wildcard *.md docs/*.md docs/*.svg)

package:
	rm -rf build/$(PACKAGE)
	$(MAKE) --no-print-directory install DESTDIR= PREFIX=build/$(PACKAGE)
	tar -C build --owner=0 --group=0 --mode=a+rX,go-w -czf build/$(PACKAGE).tar.gz $(PACKAGE)

clean:
	$(CARGO) clean
	rm -rf $(STAGE)
