# One non-recursive build. Parts with needs of their own add to it from mk/.
VERSION := 0.1.0
comma := ,
BUILD ?= build$(if $(SANITIZE),/$(firstword $(subst $(comma), ,$(SANITIZE))))
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:

PACKAGES := libmicrohttpd jansson libprotobuf-c yaml-0.1 libxxhash zlib gnutls libcurl libjpeg libpng libutf8proc
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wno-missing-field-initializers $(if $(WERROR),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
OPTIMIZE ?= $(if $(SANITIZE),-O1,-O2) -g1

# Integer tensors wrap on overflow, and no caller reads errno after a maths function.
COMMON_FLAGS = $(OPTIMIZE) $(WARNINGS) $(SANITIZER) -pthread -fopenmp -fwrapv -fno-math-errno
PREPROCESS = -I. -I$(BUILD) -D_GNU_SOURCE -DHEARTH_VERSION='"$(VERSION)"' $(CPPFLAGS)
C_FLAGS = -std=gnu11 $(COMMON_FLAGS) -Wstrict-prototypes -Wmissing-prototypes $(CFLAGS)
CXX_FLAGS = -std=c++17 $(COMMON_FLAGS) -fno-exceptions $(CXXFLAGS)
# Plug-ins call back into the engine, so programs export their symbols.
LINK = $(CXX) $(COMMON_FLAGS) -rdynamic $(LDFLAGS)
LIBRARIES = $(shell pkg-config --libs $(PACKAGES)) -ldnnl -ldl -lm $(LDLIBS)

sources_in = $(sort $(shell find $(1) -name '*.c' -o -name '*.cc' 2>/dev/null))
objects_of = $(patsubst %,$(BUILD)/%.o,$(basename $(1)))

SCHEMAS := $(patsubst %.proto,$(BUILD)/%.pb-c,$(wildcard proto/*.proto))
ENGINE_OBJECTS := $(call objects_of,$(filter-out engine/cuda/% engine/cpu/isa/%,$(call sources_in,engine proto))) $(SCHEMAS:=.o)
SERVER_OBJECTS := $(call objects_of,$(filter-out server/main.c,$(call sources_in,server config)))
UNIT_SUPPORT := $(call objects_of,tests/unit/main.c $(call sources_in,tests/unit/support))
UNIT_PARTS := $(filter-out support,$(notdir $(patsubst %/,%,$(wildcard tests/unit/*/))))

include $(wildcard mk/*.mk)

.PHONY: all run test test-unit clean help
all: $(BUILD)/hearth ## Build the server, and the CUDA plug-in where the toolkit is found

run: setup ## Install what is missing, build, and serve models/
	$(MAKE) -j$(shell nproc) all
	$(BUILD)/hearth serve models

test: setup ## Install what is missing, build, and run the tests
	$(MAKE) -j$(shell nproc) all $(UNIT_PARTS:%=$(BUILD)/unit-%)
	$(MAKE) test-unit $(TEST_TARGETS)

test-unit: $(UNIT_PARTS:%=test-unit-%) ## Run the C tests; SANITIZE=address,undefined adds sanitizers

test-unit-%: $(BUILD)/unit-%
	$<

clean: ## Remove everything that was built
	rm -rf build

help: ## List these targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 16

$(BUILD)/hearth: $(BUILD)/server/main.o $(SERVER_OBJECTS) $(ENGINE_OBJECTS)
	$(LINK) -o $@ $^ $(LIBRARIES)

# Each folder of tests/unit is one program.
.SECONDEXPANSION:
.SECONDARY:
$(BUILD)/unit-%: $$(call objects_of,$$(call sources_in,tests/unit/$$*)) $(UNIT_SUPPORT) $(ENGINE_OBJECTS)
	$(LINK) -o $@ $^ $(LIBRARIES) $(shell pkg-config --libs check)
$(BUILD)/unit-server: $(SERVER_OBJECTS)

$(BUILD)/%.o: %.c | $(SCHEMAS:=.h)
	@mkdir -p $(@D)
	$(CC) $(PREPROCESS) $(C_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/%.o: %.cc
	@mkdir -p $(@D)
	$(CXX) $(PREPROCESS) $(CXX_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/%.pb-c.c $(BUILD)/%.pb-c.h: %.proto
	@mkdir -p $(@D)
	protoc-c --c_out=$(BUILD) $<

$(BUILD)/%.pb-c.o: $(BUILD)/%.pb-c.c
	$(CC) $(PREPROCESS) $(C_FLAGS) -c -o $@ $<

-include $(shell find $(addprefix $(BUILD)/,engine proto server config tests) -name '*.d' 2>/dev/null)
