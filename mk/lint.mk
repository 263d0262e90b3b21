# Formatting and static checks. Each passed check leaves a stamp, so only what changed is checked again.
LINT := $(BUILD)/lint
FILES ?= $(sort $(shell find $(wildcard config engine models proto scripts server tests) -type f))
FORMATTED_FILES := $(filter %.c %.h %.cc %.cu %.cuh,$(FILES))
PYTHON_FILES := $(filter %.py,$(FILES))
# The tools that tests and benchmarks are built from are typed; the tests themselves need not be.
TYPED_FILES := $(filter-out tests/%,$(PYTHON_FILES)) \
    $(filter-out tests/models/test_%,$(filter tests/bench/% tests/harness/% tests/models/%,$(PYTHON_FILES)))
NEEDS_CUDA := engine/cuda/% tests/cuda/% tests/gpu/%
TIDY_FILES := $(filter-out $(if $(CUDA_FOUND),,$(NEEDS_CUDA)),$(filter %.c %.cc,$(FILES)))
LINT_PACKAGES := clang-format clang-tidy libomp-dev

TIDY_FLAGS = $(PREPROCESS) $(if $(filter %.cc,$<),$(CXX_FLAGS),$(C_FLAGS))
$(NEEDS_CUDA:%=$(LINT)/%.tidy): TIDY_FLAGS += $(CUDA_INCLUDES)
$(LINT)/engine/cpu/isa/%.tidy: TIDY_FLAGS += -DISA=$(lastword $(ISAS)) $(ISA_FLAGS_$(lastword $(ISAS)))
# No carets: that silences the count of warnings hidden in system headers. GCC checks formats, and allows for va_list.
CLANG_ONLY_FLAGS := -fno-caret-diagnostics -Wno-format-nonliteral -Wno-unknown-warning-option

.PHONY: lint lint-files lint-python format
lint: setup ## Check with clang-format, clang-tidy, ruff and mypy; FILES='a.c b.py' picks some
	@$(INSTALL_PACKAGES) $(LINT_PACKAGES)
	@$(MAKE) -j$(shell nproc) --keep-going --output-sync --no-print-directory lint-files

lint-files: $(FORMATTED_FILES:%=$(LINT)/%.format) $(TIDY_FILES:%=$(LINT)/%.tidy) $(if $(PYTHON_FILES),lint-python)
	@echo "Lint passed"

lint-python: $(VENV_STAMP)
	@$(PYTHON) -m ruff format --quiet --check $(PYTHON_FILES)
	@$(PYTHON) -m ruff check --quiet $(PYTHON_FILES)
	@$(if $(strip $(TYPED_FILES)),$(PYTHON) -m mypy --no-error-summary $(TYPED_FILES))

format: $(if $(PYTHON_FILES),$(VENV_STAMP)) ## Rewrite the sources in the project's style; takes FILES too
	@$(INSTALL_PACKAGES) clang-format
	@$(if $(FORMATTED_FILES),clang-format -i $(FORMATTED_FILES))
	@$(if $(PYTHON_FILES),$(PYTHON) -m ruff check --quiet --fix-only $(PYTHON_FILES))
	@$(if $(PYTHON_FILES),$(PYTHON) -m ruff format --quiet $(PYTHON_FILES))

$(LINT)/%.format: % .clang-format
	@mkdir -p $(@D)
	@clang-format --dry-run --Werror $<
	@touch $@

$(LINT)/%.tidy: % .clang-tidy | $(SCHEMAS:=.h)
	@mkdir -p $(@D)
	@$(CC) $(TIDY_FLAGS) -MM -MP -MT $@ -MF $@.d $<
	@clang-tidy --quiet $< -- $(TIDY_FLAGS) $(CLANG_ONLY_FLAGS)
	@touch $@

-include $(wildcard $(TIDY_FILES:%=$(LINT)/%.tidy.d))
