# The CUDA plug-in, built where the toolkit, cuBLASLt and cuDNN are found. It needs no nvcc: NVRTC compiles its kernels.
CUDA_HOME ?= /usr/local/cuda
CUDNN_HOME ?= $(CUDA_HOME)
CUDA_HEADERS := cuda_runtime_api.h nvrtc.h cublasLt.h
CUDNN_HEADER := $(firstword $(wildcard $(addsuffix /cudnn_graph.h,$(CUDNN_HOME)/include /usr/include /usr/include/*-linux-gnu)))
CUDA_FOUND := $(and $(CUDNN_HEADER),$(filter 3,$(words $(wildcard $(CUDA_HEADERS:%=$(CUDA_HOME)/include/%)))))

CUDA_FOLDERS := $(sort $(CUDA_HOME)/lib64 $(wildcard $(CUDNN_HOME)/lib64 $(CUDNN_HOME)/lib))
CUDA_INCLUDES := $(addprefix -isystem ,$(sort $(CUDA_HOME)/include $(CUDNN_HOME)/include))
# By soname, since pip's wheels have no other. The path is a RUNPATH, which LD_LIBRARY_PATH overrides.
CUDA_LIBRARIES := $(CUDA_FOLDERS:%=-L%) $(CUDA_FOLDERS:%=-Wl,-rpath,%) -Wl,--enable-new-dtags \
    -l:libcudart.so.13 -l:libnvrtc.so.13 -l:libcublasLt.so.13 -l:libcudnn.so.9
CUDA_OBJECTS := $(call objects_of,$(call sources_in,engine/cuda))

ifneq ($(CUDA_FOUND),)
all: $(BUILD)/hearth-cuda.so

$(CUDA_OBJECTS): C_FLAGS += -fPIC $(CUDA_INCLUDES)
# Kernels are embedded as text, which the compiler's dependency lists miss.
CUDA_TEXTS := $(shell find engine/cuda -name '*.cu' -o -name '*.cuh') engine/ops/formulas_functions.h
$(CUDA_OBJECTS): $(CUDA_TEXTS)

$(BUILD)/hearth-cuda.so: $(CUDA_OBJECTS)
	$(CC) $(COMMON_FLAGS) -shared -Wl,-Bsymbolic $(LDFLAGS) -o $@ $^ $(CUDA_LIBRARIES) -lm

GPU_TEST_OBJECTS := $(call objects_of,$(call sources_in,tests/gpu/unit))
PLANNING_OBJECTS := $(call objects_of,$(call sources_in,tests/gpu/planning))
$(GPU_TEST_OBJECTS) $(PLANNING_OBJECTS): C_FLAGS += $(CUDA_INCLUDES)

$(BUILD)/gpu-layers: $(GPU_TEST_OBJECTS) $(UNIT_SUPPORT) $(ENGINE_OBJECTS)
	$(LINK) -o $@ $^ $(LIBRARIES) $(shell pkg-config --libs check)

$(BUILD)/cuda-planning: $(PLANNING_OBJECTS) $(UNIT_SUPPORT) $(ENGINE_OBJECTS) \
    $(addprefix $(BUILD)/engine/cuda/,copier.o cubin.o dnn.o dnn_graph.o gate.o gpu.o tile.o kernels/source.o)
	$(LINK) -o $@ $^ $(LIBRARIES) $(CUDA_LIBRARIES) $(shell pkg-config --libs check)

TEST_TARGETS += test-cuda-planning
.PHONY: test-cuda-planning gpu-bundle
test-cuda-planning: $(BUILD)/cuda-planning ## Have cuDNN plan and NVRTC compile for an H100, with no GPU
	$<

gpu-bundle: $(addprefix $(BUILD)/,hearth hearth-cuda.so gpu-layers gpu-kernels) ## Pack the checks and timings for a machine with a GPU
	$(MAKE) --no-print-directory venv
	@$(INSTALL_PACKAGES) wrk
	PYTHON=$(PYTHON) tests/gpu/bundle.sh $(BUILD)/hearth-gpu.tar.gz $^ $$(command -v wrk)
endif
