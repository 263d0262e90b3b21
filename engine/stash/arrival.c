/* Reads and checks the variables of a snapshot that is being prepared. */
#include "engine/stash/preparation.h"
#include "engine/stash/table.h"

struct buffer **arrival_home(const struct preparation *work, int position) {
    return &work->holding->buffers[work->program->weight_count + position];
}

struct digest arrival_plain_key(const struct preparation *work, int position) {
    return buffer_key("plain", work->holding->variables[position].content.digest, NULL);
}

static bool may_be_infinite(const struct preparation *work, int position) {
    if (!work->base) return true;
    const struct schema *old = work->base->schema;
    const struct content *content = &work->holding->variables[position].content;
    int own = work->program->tensors[position];
    int tensor = old->origin == work->origin
                     ? own
                     : origin_find(old->origin, work->origin->names[work->program->tensors[position]]);
    if (tensor >= 0 && old->entries[tensor].role == ROLE_VARIABLE)
        return !snapshot_variable(work->base, &old->entries[tensor])->content.finite;
    if (tensor >= 0) return !old->origin->contents[tensor].finite;
    /* Another graph has constants of its own, such as the -inf of a mask. */
    if (content->uniform && work->origin->tensors[own].unnamed) return true;
    for (int i = 0; i < old->origin->tensor_count; i++)
        if (digest_equal(old->origin->contents[i].digest, content->digest)) return true;
    return false;
}

bool arrival_accept(struct preparation *work, int position, struct content content, struct error *err) {
    struct content *own = &work->holding->variables[position].content;
    if (work->arrivals[position].known && !digest_equal(own->digest, content.digest))
        return error_set(err, ERR_CONFLICT, "its file changed while it was being read");
    *own = content;
    work->arrivals[position].known = true;
    return content.finite || may_be_infinite(work, position) ||
           error_set(err, ERR_INVALID, "it holds NaN or infinite values, and the model's own has none");
}

bool arrival_blame(const struct preparation *work, int position, struct error *err) {
    return error_wrap(err, "variable '%s'", work->origin->names[work->program->tensors[position]]);
}

bool arrival_fetch(struct preparation *work, int position, bool kept, struct error *err) {
    struct arrival *arrival = &work->arrivals[position];
    const struct source *source = arrival->source;
    size_t bytes = source_bytes(source);
    if (arrival->plain || (arrival->elements && !kept)) return true;
    if (!arrival->known || !(arrival->plain = buffer_find(arrival_plain_key(work, position)))) {
        struct content content, *wanted = source_is_resident(source) ? NULL : &content;
        bool ok = kept ? buffer_create(NULL, bytes, &arrival->plain, err)
                       : (arrival->scratch = scratch_take(&work->scratches, bytes, err)) != NULL;
        ok = ok && source_read(source, kept ? arrival->plain->data : arrival->scratch->data, wanted, err) &&
             (!wanted || arrival_accept(work, position, content, err)) &&
             (!kept || buffer_publish(&arrival->plain, arrival_plain_key(work, position), err));
        if (!ok) return arrival_blame(work, position, err);
    }
    arrival->elements = arrival->plain ? arrival->plain->data : arrival->scratch->data;
    return true;
}

bool arrival_need_elements(struct preparation *work, int position, struct error *err) {
    return arrival_fetch(work, position, work->program->places[position].kind == PLACE_PLAIN, err);
}

bool arrival_need_table(struct preparation *work, int position, struct error *err) {
    struct content content;
    if (*arrival_home(work, position)) return true;
    return (table_make(work->arrivals[position].source, arrival_home(work, position), &content, err) &&
            arrival_accept(work, position, content, err)) ||
           arrival_blame(work, position, err);
}

bool arrival_settle(struct preparation *work, int position, struct error *err) {
    const struct place *place = &work->program->places[position];
    struct buffer **home = arrival_home(work, position);
    if (place->kind == PLACE_PAGES && !arrival_need_table(work, position, err)) return false;
    if (place->kind == PLACE_PLAIN && !arrival_fetch(work, position, true, err)) return false;
    if (place->kind != PLACE_PAGES)
        *home = buffer_retain(place->kind == PLACE_PLAIN ? work->arrivals[position].plain
                                                         : work->holding->buffers[place->weight]);
    work->holding->variables[position].home = *home;
    work->holding->variables[position].place = place;
    return true;
}

bool arrivals_survey(struct preparation *work, struct error *err) {
    for (int i = 0; i < work->program->variable_count; i++) {
        struct content content;
        if (work->arrivals[i].known) continue;
        if (!source_content(work->arrivals[i].source, &content, err) || !arrival_accept(work, i, content, err))
            return arrival_blame(work, i, err);
    }
    return true;
}
