# The CUDA plug-in's tests that need no GPU. They link its objects to tests/cuda/double in place of NVIDIA's libraries.
TEST_TARGETS += test-cuda
.PHONY: test-cuda

ifeq ($(CUDA_FOUND),)
test-cuda:
	@echo 'The CUDA toolkit or cuDNN is not installed, so the CUDA plug-in is neither built nor tested.'
else
DOUBLE := $(BUILD)/double
DOUBLE_OBJECTS := $(call objects_of,$(call sources_in,tests/cuda/double))
KERNEL_TEST_OBJECTS := $(call objects_of,$(call sources_in,tests/cuda/kernels) tests/cuda/models.c)
FAILURE_TEST_OBJECTS := $(call objects_of,$(call sources_in,tests/cuda/failures) tests/cuda/models.c)
CHECK_LIBRARIES = $(LIBRARIES) $(shell pkg-config --libs check)
# The kernels take the sanitizer of the program that they run in. Unless SANITIZE says so, nothing else is instrumented.
WITH_ADDRESS := $(if $(SANITIZE),,-fsanitize=address)
ON_DOUBLE = LD_LIBRARY_PATH=$(abspath $(DOUBLE))$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH} \
    XDG_CACHE_HOME=$(abspath $(DOUBLE)) DOUBLE_SOURCES=$(abspath $(DOUBLE))/sources

$(DOUBLE_OBJECTS) $(KERNEL_TEST_OBJECTS) $(BUILD)/tests/cuda/cubins.o: C_FLAGS += $(CUDA_INCLUDES)
$(BUILD)/tests/cuda/double/emulator.o: C_FLAGS += -fno-sanitize=all -fcf-protection=none
$(BUILD)/tests/cuda/double/modules.o: tests/cuda/double/hardware.cuh

# For a machine with a GPU.
$(BUILD)/gpu-kernels: $(KERNEL_TEST_OBJECTS) $(UNIT_SUPPORT) $(ENGINE_OBJECTS)
	$(LINK) -o $@ $^ $(CHECK_LIBRARIES)

LOADED_BY_NAME := $(DOUBLE)/libnccl.so.2 $(DOUBLE)/libnvidia-ml.so.1
$(DOUBLE)/hearth-cuda.so: $(CUDA_OBJECTS) | $(LOADED_BY_NAME)
	$(CC) $(COMMON_FLAGS) -shared -Wl,-Bsymbolic $(LDFLAGS) -o $@ $^ -lm

$(BUILD)/tests/cuda/nccl.o $(BUILD)/tests/cuda/nvml.o: C_FLAGS += -fPIC $(CUDA_INCLUDES)
$(DOUBLE)/libnccl.so.2: $(BUILD)/tests/cuda/nccl.o
$(DOUBLE)/libnvidia-ml.so.1: $(BUILD)/tests/cuda/nvml.o
$(LOADED_BY_NAME):
	@mkdir -p $(@D)
	$(CC) $(COMMON_FLAGS) -shared $(LDFLAGS) -o $@ $^

# A kernel's text stays only as long as the files that it was made from. The cache goes too, or none would be kept anew.
$(DOUBLE)/sources/.fresh: $(CUDA_TEXTS) engine/cuda/kernels/parameters.h
	rm -rf $(@D) $(DOUBLE)/hearth && mkdir -p $(@D) && touch $@

DOUBLE_PROGRAMS := $(addprefix $(DOUBLE)/,kernels races layers failures server)
$(DOUBLE_PROGRAMS): $(DOUBLE_OBJECTS) $(ENGINE_OBJECTS) | $(DOUBLE)/hearth-cuda.so $(DOUBLE)/sources/.fresh
	$(LINK) $(RUNTIME) -o $@ $^ $(CHECK_LIBRARIES)
$(DOUBLE)/kernels $(DOUBLE)/races: $(KERNEL_TEST_OBJECTS) $(UNIT_SUPPORT)
$(DOUBLE)/layers: $(GPU_TEST_OBJECTS) $(UNIT_SUPPORT)
$(DOUBLE)/failures: $(FAILURE_TEST_OBJECTS) $(UNIT_SUPPORT)
$(DOUBLE)/server: $(BUILD)/server/main.o $(SERVER_OBJECTS)
$(DOUBLE_PROGRAMS): private RUNTIME := $(WITH_ADDRESS)
$(DOUBLE)/races: private RUNTIME := -fsanitize=thread

$(DOUBLE)/cubins: $(BUILD)/tests/cuda/cubins.o $(BUILD)/engine/cuda/cubin.o $(ENGINE_OBJECTS) | $(DOUBLE)/sources/.fresh
	$(LINK) -o $@ $^ $(LIBRARIES) -Wl,--as-needed $(CUDA_LIBRARIES)

CUDA_TESTS := $(addprefix test-cuda-,kernels $(if $(SANITIZE),,races) layers failures server cubins)
.PHONY: $(CUDA_TESTS) test-cuda-races test-cuda-all
test-cuda: ## Run the CUDA kernels on an emulator and the plug-in over a test double, with no GPU
	$(MAKE) -j$(shell nproc) --output-sync --no-print-directory test-cuda-all
test-cuda-all: $(CUDA_TESTS)
$(CUDA_TESTS): | $(DOUBLE)/hearth-cuda.so $(DOUBLE)/sources/.fresh

test-cuda-kernels test-cuda-layers test-cuda-failures: test-cuda-%: $(DOUBLE)/%
	$(ON_DOUBLE) ROUNDS=2 $<

# ThreadSanitizer cannot see the atomics of code that is not instrumented, so it must not see its library calls either.
test-cuda-races: $(DOUBLE)/races
	$(ON_DOUBLE) CK_INCLUDE_TAGS=cooperative TSAN_OPTIONS='halt_on_error=1 ignore_interceptors_accesses=1' $<

test-cuda-server: $(DOUBLE)/server all $(VENV_STAMP)
	$(ON_DOUBLE) HEARTH=$(abspath $<) HEARTH_WITHOUT_DOUBLE=$(abspath $(BUILD)/hearth) $(PYTHON) -m pytest \
	    tests/cuda tests/gpu/test_serving.py

# It compiles what the others have run.
test-cuda-cubins: $(DOUBLE)/cubins | $(filter-out test-cuda-cubins,$(CUDA_TESTS))
	$< $(DOUBLE)/sources/*.cu
endif
