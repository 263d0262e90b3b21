# Dragonbox installs its headers in a folder named after its version.
CPPFLAGS += $(addprefix -isystem ,$(wildcard /usr/include/dragonbox-*))
SERVER_OBJECTS += $(call objects_of,$(wildcard proto/*.c))
-include $(wildcard $(BUILD)/proto/*.d)
