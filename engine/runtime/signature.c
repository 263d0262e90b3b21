/* Finds a job's inputs and outputs by name. */
#include "engine/runtime/call.h"

const struct port_info *signature_ports(const struct signature *signature, enum side side, int *count) {
    *count = side == SIDE_INPUT ? signature->input_count + signature->optional_count : signature->output_count;
    return side == SIDE_INPUT ? signature->inputs : signature->outputs;
}

/* A table holds no NULL, so its positions count from 1. */
static bool add_name(struct digest_table *table, const char *name, intptr_t position) {
    return !name || digest_table_put(table, digest_of_text(name), (void *)(position + 1));
}

bool signature_index(struct signature *signature, struct error *err) {
    for (enum side side = SIDE_INPUT; side <= SIDE_OUTPUT; side++) {
        int count;
        const struct port_info *ports = signature_ports(signature, side, &count);
        struct digest_table *table = &signature->by_name[side];
        for (int i = count - 1; i >= 0; i--)
            if (!add_name(table, ports[i].name, i) || !add_name(table, ports[i].alias, i)) return error_no_memory(err);
    }
    return true;
}

void signature_free_index(struct signature *signature) {
    for (enum side side = SIDE_INPUT; side <= SIDE_OUTPUT; side++) digest_table_free(&signature->by_name[side]);
}

int signature_find(const struct signature *signature, enum side side, const char *name) {
    return (int)(intptr_t)digest_table_find(&signature->by_name[side], digest_of_text(name)) - 1;
}
