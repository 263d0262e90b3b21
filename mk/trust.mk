# Tests under faults, races and long traffic. docs/testing.md says what each checks.
SOAK_SECONDS ?= 600
RACE_SECONDS ?= 60
FAULT_SHIM := $(BUILD)/faults.so
TEST_FAULTS = $(WITH_HEARTH) FAULT_SHIM=$(abspath $(FAULT_SHIM)) $(PYTHON) -m pytest tests/faults
RACE_TESTS := $(patsubst %,tests/e2e/test_%.py,swapping scheduling state placement cpu)

TEST_TARGETS += test-faults-sample

.PHONY: test-faults test-faults-sample test-races soak
test-faults: setup ## Fail every allocation and file operation in turn; make test fails a sample of them
	$(MAKE) -j$(shell nproc) $(BUILD)/hearth $(FAULT_SHIM) venv
	EVERY_FAULT=1 $(TEST_FAULTS) --timeout 3600 $(PYTEST_ARGS)

test-faults-sample: $(BUILD)/hearth $(FAULT_SHIM) venv
	$(TEST_FAULTS) $(PYTEST_ARGS)

test-races: setup ## Race loads, swaps, edits and requests under ThreadSanitizer
	$(MAKE) -j$(shell nproc) SANITIZE=thread BUILD=build/thread build/thread/hearth venv
	export HEARTH=$(abspath build/thread/hearth) TSAN_OPTIONS=halt_on_error=1; \
	    $(PYTHON) -m tests.soak $(RACE_SECONDS) && $(PYTHON) -m pytest $(RACE_TESTS) $(PYTEST_ARGS)

soak: setup ## Run ten minutes of mixed traffic, changes and overload; SOAK_SECONDS=30 shortens it
	$(MAKE) -j$(shell nproc) $(BUILD)/hearth venv
	$(WITH_HEARTH) $(PYTHON) -m tests.soak $(SOAK_SECONDS)

# It stands in front of a sanitizer's allocator, so it is never built with one.
$(FAULT_SHIM): tests/faults/shim.c
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 -D_GNU_SOURCE -U_FORTIFY_SOURCE $(WARNINGS) -fno-builtin -fPIC -shared -o $@ $< -ldl
