# The text-format reader lies beside its schemas.

.PHONY: bench-json
bench-json: $(BUILD)/bench-json ## Time the reader and the writer of tensor JSON
	$<

$(BUILD)/bench-json: $(call objects_of,tests/bench/tensor_json.c $(call sources_in,server/codec engine/base))
	$(LINK) -o $@ $^ $(LIBRARIES)
