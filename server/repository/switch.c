/* The changes that move traffic: load, rollback and assign. */
#include "server/repository/change.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A snapshot made over another, over another and so on, is replayed layer by layer at a restart. So a run of layers is
 * folded into one when it gets this long, or when it weighs both this much and twice what the last fold did. A fold
 * holds each changed row once, which bounds it by the model, and its cost is spread over the run that called for it. */
enum { FOLD_AFTER_LAYERS = 64, FOLD_AFTER_BYTES = 16 << 20 };

static bool is_live_layer(const struct change *change, const struct resident *resident) {
    const struct snapshot_layer *live = ledger_layer(&change->ledger, change->ledger.live);
    return live && resident && !strcmp(live->name, resident->name) && digest_equal(live->digest, resident->digest);
}

static bool check_if_live(const struct change *change, const char *if_live, struct error *err) {
    const struct snapshot_layer *recorded = ledger_layer(&change->ledger, change->ledger.live);
    bool declared = change->assembly.profile->settings.live;
    const char *live = declared ? change->before->live->name : recorded ? recorded->name : BASE_NAME;
    return !if_live || strcmp(if_live, live) == 0 ||
           error_set(err, ERR_CONFLICT, "if_live is '%.200s', but the live snapshot is '%s'", if_live, live);
}

static bool check_undeclared(const struct change *change, struct error *err) {
    const char *declared = change->assembly.profile->settings.live;
    return !declared || error_set(err, ERR_CONFLICT,
                                  "model.yaml declares the live snapshot (live: %s), so change it there", declared);
}

static bool add_base_layer(struct change *change, const struct resident *base, int64_t *id, struct error *err) {
    struct snapshot_layer layer = {.kind = LAYER_BASE, .digest = base->digest, .name = BASE_NAME};
    bool ok = ledger_add(&change->ledger, &layer, err);
    *id = layer.id;
    return ok;
}

/* Until the first switch, `base` is live without a record. */
static bool record_live(struct change *change, struct error *err) {
    return change->ledger.live || add_base_layer(change, change->before->base, &change->ledger.live, err);
}

static struct snapshot_layer *find_root(const struct ledger *ledger, int64_t top, bool *due) {
    int64_t count = 0, bytes = 0, folded_bytes = 0;
    struct snapshot_layer *layer = ledger_layer(ledger, top);
    for (; layer->over; layer = ledger_layer(ledger, layer->over), count++)
        *(layer->folded ? &folded_bytes : &bytes) += layer->bytes;
    *due = count >= FOLD_AFTER_LAYERS || bytes > MAX(2 * folded_bytes, FOLD_AFTER_BYTES);
    return layer;
}

/* Makes `layer`, the next to be added, a file of how the fresh snapshot differs from `over`. */
static bool write_changes(struct change *change, struct snapshot_layer *layer, const struct resident *over,
                          struct error *err) {
    struct path path = ledger_changes_file(change->version->state_folder.text, change->ledger.last_id + 1);
    unlink(path.text); /* left by a change that never committed */
    if (!folder_make(path_parent(path.text).text, err) ||
        !snapshot_save_changes(change->assembly.fresh->snapshot, over->snapshot, path.text, err))
        return false;
    layer->kind = LAYER_CHANGES;
    layer->bytes = tree_bytes(path.text);
    return true;
}

/* Returns whether it did. A run that cannot be folded still works. */
static bool fold_if_due(struct change *change, struct snapshot_layer *layer) {
    bool due;
    struct snapshot_layer *root = find_root(&change->ledger, layer->over, &due);
    if (!due) return false;
    struct resident *beneath;
    struct error err;
    layer->folded =
        assemble_layer(&change->assembly, root, &beneath, &err) && write_changes(change, layer, beneath, &err);
    resident_release(beneath);
    if (layer->folded)
        layer->over = root->id;
    else
        log_warning("model '%s': cannot fold the layers of '%s': %s", change->version->model->name, layer->name,
                    err.message);
    return layer->folded;
}

static bool read_new_layer(struct change *change, struct snapshot_layer *layer, struct resident *over,
                           struct resident **out, struct error *err) {
    struct path path;
    if (!snapshot_find(change->version, layer->name, &path, err) ||
        !assemble_file(&change->assembly, layer, over, out, err))
        return false;
    layer->bytes = tree_bytes(path.text);
    layer->digest = (*out)->digest;
    if (over && !snapshot_same_model((*out)->snapshot, over->snapshot)) layer->over = 0; /* it brought its own graph */
    return true;
}

/* Takes the snapshot as it is resident or recorded, else as it is on disk. */
static bool resolve_over(struct change *change, const char *name, int64_t *id, struct resident **out,
                         struct error *err) {
    *out = NULL;
    if (!name_check("snapshot", name, err)) return false;
    if (strcmp(name, BASE_NAME) == 0) {
        *out = resident_retain(change->assembly.base);
        return add_base_layer(change, *out, id, err);
    }
    struct snapshot_layer *known = ledger_named(&change->ledger, name);
    if (known && (known->over || ledger_holds(&change->ledger, known))) {
        *id = known->id;
        return assemble_layer(&change->assembly, known, out, err);
    }
    struct snapshot_layer layer = {.kind = LAYER_FILE, .job_names = known && known->job_names};
    snprintf(layer.name, sizeof layer.name, "%s", name);
    bool ok = read_new_layer(change, &layer, NULL, out, err) && ledger_add(&change->ledger, &layer, err);
    *id = layer.id;
    return ok;
}

static bool load_file(struct change *change, const char *name, const struct load_request *request, int64_t *id,
                      struct error *err) {
    char noted[NAME_SIZE];
    if (!upload_graph(change->version, name, noted, err)) return false;
    const char *over_name = !request->over && *noted ? noted : request->over;
    struct snapshot_layer layer = {.kind = LAYER_FILE, .job_names = request->job_names};
    snprintf(layer.name, sizeof layer.name, "%s", name);
    struct resident *over = NULL;
    bool ok = (!over_name || resolve_over(change, over_name, &layer.over, &over, err) || error_wrap(err, "over")) &&
              read_new_layer(change, &layer, over, &change->assembly.fresh, err);
    resident_release(over);
    if (ok && layer.over) fold_if_due(change, &layer);
    ok = ok && ledger_add(&change->ledger, &layer, err);
    *id = layer.id;
    return ok;
}

static bool load_base(struct change *change, int64_t *id, struct error *err) {
    struct assembly *assembly = &change->assembly;
    struct model_location location;
    if (!layout_locate(change->version->folder.text, &assembly->profile->settings, &location, err) ||
        !version_open_base(change->version, assembly->profile, &location, &assembly->fresh, err))
        return false;
    if (!digest_equal(assembly->fresh->digest, assembly->base->digest)) {
        if (!record_live(change, err)) return false;
        resident_release(assembly->base);
        assembly->base = resident_retain(assembly->fresh);
    }
    return add_base_layer(change, assembly->base, id, err);
}

/* Leaves the snapshot in the assembly's `fresh`, and its layer in the ledger. */
static bool load_named(struct change *change, const char *name, const struct load_request *request, int64_t *id,
                       struct error *err) {
    reaper_drain(&change->version->model->repository->reaper);
    if (strcmp(name, BASE_NAME) == 0) return load_base(change, id, err);
    struct path path;
    if (snapshot_find(change->version, name, &path, err)) return load_file(change, name, request, id, err);
    struct snapshot_layer *edit = ledger_named(&change->ledger, name);
    if (err->code != ERR_NOT_FOUND || !edit || edit->kind != LAYER_CHANGES) return false;
    *id = edit->id;
    struct resident *resident;
    bool ok = assemble_layer(&change->assembly, edit, &resident, err);
    change->assembly.fresh = resident;
    return ok;
}

/* What is not in fact serving, and what stays as it is, leaves no step to go back to. */
static bool make_live(struct change *change, int64_t id, struct error *err) {
    if (!record_live(change, err)) return false;
    bool remember = is_live_layer(change, change->before->live) && !is_live_layer(change, change->assembly.fresh);
    ledger_switch(&change->ledger, id, remember);
    return true;
}

static bool give_traffic(struct change *change, int64_t id, double traffic, struct error *err) {
    struct ledger *ledger = &change->ledger;
    ledger_demote(ledger, change->assembly.fresh->name);
    if (traffic == 1) return make_live(change, id, err);
    if (traffic == 0) {
        ledger_layer(ledger, id)->pinned = true;
    } else {
        ledger->canary = id;
        ledger->canary_traffic = traffic;
    }
    return true;
}

static bool check_load(const struct change *change, const char *name, const struct load_request *request,
                       struct error *err) {
    const struct resident *live = change->before->live;
    if (!check_if_live(change, request->if_live, err) || (request->traffic > 0 && !check_undeclared(change, err)))
        return false;
    if (request->traffic < 1 && live && strcmp(live->name, name) == 0)
        return error_set(err, ERR_CONFLICT, "snapshot '%s' is live: to give it less traffic, load another", name);
    return true;
}

static const char *name_of_live(const struct change *change) {
    return change->before->live ? change->before->live->name : NULL;
}

bool control_load(struct version_target target, const char *name, const struct load_request *request, json_t **reply,
                  struct error *err) {
    if (!name_check("snapshot", name, err)) return false;
    struct change change;
    int64_t id = 0;
    bool ok =
        change_begin(target, &change, err) && check_load(&change, name, request, err) &&
        load_named(&change, name, request, &id, err) && give_traffic(&change, id, request->traffic, err) &&
        change_commit(&change,
                      json_pack("{ss ss ss sf ss* ss*}", "action", "load", "snapshot", name, "digest",
                                digest_text(change.assembly.fresh->digest).text, "traffic", request->traffic, "over",
                                request->over, "replaced", request->traffic == 1 ? name_of_live(&change) : NULL),
                      reply, err);
    return change_end(&change, ok, err);
}

/* A canary is always the latest step, since any switch ends it. */
static bool step_back(struct change *change, json_t **event, struct error *err) {
    struct ledger *ledger = &change->ledger;
    struct snapshot_layer *canary = ledger_layer(ledger, ledger->canary), *previous = ledger_previous(ledger);
    if (canary && change->before->live) {
        *event =
            json_pack("{ss ss ss}", "action", "rollback", "snapshot", name_of_live(change), "replaced", canary->name);
        ledger_switch(ledger, ledger->live, false);
        return true;
    }
    if (!previous) return error_set(err, ERR_CONFLICT, "there is no earlier snapshot to roll back to");
    struct resident *resident;
    if (!assemble_layer(&change->assembly, previous, &resident, err)) {
        if (err->code == ERR_NOT_FOUND || err->code == ERR_INVALID) err->code = ERR_CONFLICT;
        return error_wrap(err, "cannot roll back to '%s', so load a snapshot by name", previous->name);
    }
    change->assembly.fresh = resident;
    *event = json_pack("{ss ss ss ss*}", "action", "rollback", "snapshot", previous->name, "digest",
                       digest_text(previous->digest).text, "replaced", name_of_live(change));
    ledger->trail_count--;
    ledger->previous_unloaded = false;
    ledger_switch(ledger, previous->id, false);
    return true;
}

bool control_rollback(struct version_target target, const char *if_live, json_t **reply, struct error *err) {
    struct change change;
    json_t *event = NULL;
    bool ok = change_begin(target, &change, err) && check_undeclared(&change, err) &&
              check_if_live(&change, if_live, err) && step_back(&change, &event, err) &&
              change_commit(&change, event, reply, err);
    return change_end(&change, ok, err);
}

static bool assign(struct change *change, const char *variable, const char *slice, const struct tensor *value,
                   struct error *err) {
    struct resident *live = change->before->live;
    if (!record_live(change, err)) return false;
    if (!is_live_layer(change, live))
        return error_set(err, ERR_CONFLICT, "there is nothing to assign to: %s", change->version->problem.message);
    struct snapshot_layer layer = {.over = change->ledger.live};
    int64_t number = change->ledger.sequence;
    do snprintf(layer.name, sizeof layer.name, "edit-%" PRId64, ++number);
    while (snapshot_name_is_taken(change->version, &change->ledger, layer.name));

    struct snapshot *snapshot;
    if (!snapshot_assign(live->snapshot, variable, slice, value, &snapshot, err) ||
        !resident_make(layer.name, snapshot, &change->assembly.fresh, err))
        return false;
    layer.digest = change->assembly.fresh->digest;
    return (fold_if_due(change, &layer) || write_changes(change, &layer, live, err)) &&
           ledger_add(&change->ledger, &layer, err) && make_live(change, layer.id, err);
}

bool control_assign(struct version_target target, const char *variable, const char *slice, const struct tensor *value,
                    const char *if_live, json_t **reply, struct error *err) {
    struct change change;
    bool ok = change_begin(target, &change, err) && check_undeclared(&change, err) &&
              check_if_live(&change, if_live, err) && assign(&change, variable, slice, value, err) &&
              change_commit(&change,
                            json_pack("{ss ss ss so so* ss}", "action", "assign", "snapshot",
                                      change.assembly.fresh->name, "digest",
                                      digest_text(change.assembly.fresh->digest).text, "variable", json_text(variable),
                                      "slice", slice ? json_text(slice) : NULL, "replaced", name_of_live(&change)),
                            reply, err);
    return change_end(&change, ok, err);
}
