# The CPU's vector code, engine/cpu/isa, is compiled once for each instruction set. engine/cpu/isa.c picks one at run time.
ISA_SOURCES := $(wildcard engine/cpu/isa/*.c)
ISAS := portable $(if $(filter x86_64%,$(shell $(CC) -dumpmachine)),avx2 avx512)

ISA_FLAGS_portable := -DLANES=4
ISA_FLAGS_avx2 := -DLANES=8 -mavx2 -mfma -mprfchw -mtune=skylake
ISA_FLAGS_avx512 := -DLANES=16 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mprfchw \
	-mtune=icelake-server -mprefer-vector-width=512
# AVX-512's tiles and packing in portable code, so that any machine can test them.
ISA_FLAGS_wide := -DLANES=16 -Wno-psabi

isa_objects = $(ISA_SOURCES:engine/cpu/isa/%.c=$(BUILD)/engine/cpu/isa/$(1)/%.o)

# Without -fno-trapping-math, a loop with a condition in it is not vectorised.
define isa_rule
$(BUILD)/engine/cpu/isa/$(1)/%.o: engine/cpu/isa/%.c
	@mkdir -p $$(@D)
	$$(CC) $$(PREPROCESS) $$(C_FLAGS) -fno-trapping-math -DISA=$(1) $$(ISA_FLAGS_$(1)) -MMD -MP -c -o $$@ $$<
endef
$(foreach isa,$(ISAS) wide,$(eval $(call isa_rule,$(isa))))

# These loops are so short that counting takes as long as their work.
$(BUILD)/engine/cpu/isa/%/formulas.o $(BUILD)/engine/cpu/isa/%/bytes.o: C_FLAGS += -funroll-loops

ENGINE_OBJECTS += $(foreach isa,$(ISAS),$(call isa_objects,$(isa)))
$(BUILD)/unit-cpu: $(call isa_objects,wide)

$(BUILD)/lint/engine/cpu/isa/%.tidy: TIDY_FLAGS += -DISA=$(lastword $(ISAS)) $(ISA_FLAGS_$(lastword $(ISAS))) \
	-Wno-bitwise-conditional-parentheses
