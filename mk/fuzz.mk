# Fuzzing. The same targets make two programs: one under libFuzzer, which needs clang and a build of its own, and one
# that mutates blindly, for a fixed number of rounds, and shares its objects with the sanitized unit tests.
FUZZ_TARGETS ?= tensor_json request text_proto mlir pickle safetensors slice tokenizer onnx oneflow
FUZZ_SECONDS ?= 600
FUZZ_ROUNDS ?= 10000
FUZZ_SANITIZE := address,undefined
FUZZ_FOLDER ?= build/fuzz
FUZZ_FIXTURES := $(FUZZ_FOLDER)/fixtures
FUZZ_OBJECTS = $(call objects_of,$(filter-out tests/fuzz/blind.c,$(call sources_in,tests/fuzz))) \
    $(SERVER_OBJECTS) $(ENGINE_OBJECTS)
FUZZ_ONE = cd $(FUZZ_FIXTURES)/$* && FUZZ_TARGET=$* $(abspath $<)
WITH_LIBFUZZER := BUILD=build/libfuzzer CC=clang CXX=clang++ CFLAGS=-w SANITIZE=$(FUZZ_SANITIZE),fuzzer-no-link

.PHONY: fuzz test-fuzz
fuzz: setup ## Run each parser under libFuzzer for FUZZ_SECONDS; FUZZ_TARGETS='onnx mlir' picks some
	@$(INSTALL_PACKAGES) clang libclang-rt-dev libomp-dev
	$(MAKE) -j$(shell nproc) $(WITH_LIBFUZZER) build/libfuzzer/fuzz-guided
	$(MAKE) $(WITH_LIBFUZZER) $(FUZZ_TARGETS:%=fuzz-guided-%)

test-fuzz: ## Give each parser its seeds and FUZZ_ROUNDS mutations of them, under sanitizers
	$(MAKE) SANITIZE=$(FUZZ_SANITIZE) $(FUZZ_TARGETS:%=fuzz-blind-%)

fuzz-guided-%: $(BUILD)/fuzz-guided $(FUZZ_FIXTURES)/.made
	@mkdir -p $(FUZZ_FOLDER)/corpus/$*
	$(FUZZ_ONE) -max_total_time=$(FUZZ_SECONDS) -max_len=65536 -timeout=30 -rss_limit_mb=4096 \
	    -print_final_stats=1 -artifact_prefix=../../$*- ../../corpus/$* seeds

fuzz-blind-%: $(BUILD)/fuzz-blind $(FUZZ_FIXTURES)/.made
	$(FUZZ_ONE) $(FUZZ_ROUNDS) ../../$*-last seeds/*

.SECONDEXPANSION:
$(FUZZ_FIXTURES)/.made: $(wildcard tests/fuzz/*.py) $$(VENV_STAMP)
	rm -rf $(@D)
	$(PYTHON) -m tests.fuzz.seeds $(@D)
	@touch $@

$(BUILD)/fuzz-guided: $$(FUZZ_OBJECTS)
	$(LINK) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES)

$(BUILD)/fuzz-blind: $(BUILD)/tests/fuzz/blind.o $$(FUZZ_OBJECTS)
	$(LINK) -o $@ $^ $(LIBRARIES)
