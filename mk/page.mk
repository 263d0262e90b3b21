# The assembler embeds the status page, so the compiler's list of dependencies misses it.
$(BUILD)/server/api/status.o: $(wildcard server/page/*)
