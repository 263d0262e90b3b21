/* What is on disk, resident and live, as JSON. It reads the ledger from disk, so as not to wait for a change. */
#include "server/repository/change.h"
#include "server/repository/fleet.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A version as it was at one moment. */
struct view {
    struct version *version;
    struct lineup *lineup; /* NULL if it has not been opened */
    struct path folder;
    struct error problem;
    struct ledger ledger;
};

/* Close it whether or not this succeeds. */
static bool view_open(struct version_target target, struct view *view, struct error *err) {
    *view = (struct view){0};
    pthread_mutex_lock(&target.repository->lock);
    bool found = catalog_find_version(target.repository, target.model, target.version, &view->version, err);
    if (found) {
        view->lineup = lineup_retain(version_retain(view->version)->lineup);
        view->folder = view->version->folder;
        view->problem = view->version->problem;
    }
    pthread_mutex_unlock(&target.repository->lock);
    if (!found) return false;
    struct path path = ledger_file(view->version->state_folder.text);
    char *text;
    bool is_read = file_read_text(path.text, &text, err) ? ledger_parse(path.text, text, &view->ledger, err)
                                                         : err->code == ERR_NOT_FOUND;
    free(text);
    if (!is_read) view->problem = *err;
    return is_read || !error_may_pass(err);
}

static void view_close(struct view *view) {
    ledger_free(&view->ledger);
    lineup_release(view->lineup);
    version_release(view->version);
}

static json_t *describe_view(const struct view *view) {
    json_t *object = describe_standing(view->version->model->name, view->version->number, view->lineup, &view->ledger);
    if (view->problem.code) json_put(&object, "reason", json_text(view->problem.message));
    return object;
}

static json_t *describe_resident(const struct snapshot_status *status) {
    struct memory_use all, own;
    snapshot_memory(status->snapshot, &all, &own);
    return json_pack("{ss sb sb sf ss sI sI s{sI sI sI sI}}", "name", status->name, "resident", true, "live",
                     status->live, "traffic", status->traffic, "digest",
                     digest_text(snapshot_digest(status->snapshot)).text, "requests", (json_int_t)status->requests,
                     "failures", (json_int_t)status->failures, "memory", "host", (json_int_t)all.host, "device",
                     (json_int_t)all.device, "own_host", (json_int_t)own.host, "own_device", (json_int_t)own.device);
}

struct inventory {
    const struct view *view;
    json_t *names, *entries;
};

/* The first source to offer a name is the one that a load would take. */
static void add_snapshot(struct inventory *inventory, const char *name, const char *source, int64_t bytes) {
    const struct view *view = inventory->view;
    struct error invalid;
    if (json_object_get(inventory->names, name) || !name_check("snapshot", name, &invalid)) return;
    json_put(&inventory->names, name, json_true());
    const struct resident *resident = lineup_find(view->lineup, name, NULL);
    struct snapshot_status status = resident ? lineup_status(view->lineup, resident) : (struct snapshot_status){0};
    json_t *entry = resident
                        ? describe_resident(&status)
                        : json_pack("{ss sb sb sf}", "name", name, "resident", false, "live", false, "traffic", 0.0);
    const struct snapshot_layer *layer = ledger_named(&view->ledger, name);
    const struct snapshot_layer *over = layer ? ledger_layer(&view->ledger, layer->over) : NULL;
    json_put(&entry, "source", json_string(source));
    if (bytes >= 0) json_put(&entry, "bytes", json_integer(bytes));
    if (over) json_put(&entry, "over", json_string(over->name));
    json_push(&inventory->entries, entry);
}

static bool add_folder(struct inventory *inventory, const char *folder, const char *source, struct error *err) {
    struct listing listing;
    if (!listing_read_optional(folder, &listing, err)) return false;
    for (int i = 0; i < listing.count; i++) {
        const char *entry = listing_name(&listing, i);
        struct path name = path_format("%.*s", (int)layout_snapshot_name(folder, entry), entry);
        add_snapshot(inventory, name.text, source, tree_bytes(path_join(folder, entry).text));
    }
    listing_free(&listing);
    return true;
}

static json_t *describe_snapshots(const struct view *view, struct error *err) {
    struct inventory inventory = {view, json_object(), json_array()};
    add_snapshot(&inventory, BASE_NAME, "model", -1);
    bool ok = add_folder(&inventory, upload_folder(view->version, "").text, "upload", err) &&
              add_folder(&inventory, path_join(view->folder.text, "snapshots").text, "repository", err);
    for (int i = 0; i < view->ledger.layer_count; i++) {
        const struct snapshot_layer *layer = &view->ledger.layers[i];
        if (layer->kind == LAYER_CHANGES) add_snapshot(&inventory, layer->name, "edit", layer->bytes);
        if (ledger_holds(&view->ledger, layer)) add_snapshot(&inventory, layer->name, "missing", -1);
    }
    for (int i = 0; view->lineup && i < view->lineup->count; i++)
        add_snapshot(&inventory, view->lineup->residents[i]->name, "missing", -1);
    if (!ok || !inventory.names) json_push(&inventory.entries, NULL);
    json_decref(inventory.names);
    return inventory.entries;
}

bool control_list_snapshots(struct version_target target, json_t **reply, struct error *err) {
    struct view view;
    err->code = ERR_NONE;
    bool viewed = view_open(target, &view, err);
    *reply = viewed ? describe_view(&view) : NULL;
    if (*reply) json_put(reply, "snapshots", describe_snapshots(&view, err));
    view_close(&view);
    return *reply || (viewed && !error_may_pass(err) && error_no_memory(err));
}

bool control_history(struct version_target target, json_t **standing, struct history *events, struct error *err) {
    struct view view;
    *events = (struct history){0};
    bool ok = view_open(target, &view, err) &&
              history_read(view.version->state_folder.text, view.ledger.last_event, events, err);
    *standing = ok ? describe_view(&view) : NULL;
    view_close(&view);
    return ok && (*standing || error_no_memory(err));
}

struct gathering {
    struct repository *repository;
    json_t *entries;
    bool only_ready;
};

static void put_state(json_t **entry, const struct version_status *status) {
    if (status->state != MODEL_NEVER_LOADED) json_put(entry, "state", json_string(model_state_name(status->state)));
    if (*status->reason) json_put(entry, "reason", json_text(status->reason));
}

static void gather_model(void *context, const struct version_status *status) {
    struct gathering *gathering = context;
    struct view view;
    struct error gone;
    bool viewed =
        view_open((struct version_target){gathering->repository, status->model, status->version}, &view, &gone);
    json_t *entry = viewed ? describe_view(&view) : describe_standing(status->model, status->version, NULL, NULL);
    view_close(&view);
    if (!viewed && error_may_pass(&gone)) json_put(&entry, "reason", json_text(gone.message));
    put_state(&entry, status);
    json_put(&entry, "default", json_boolean(status->is_default));
    json_t *resident = json_array();
    for (int i = 0; i < status->snapshot_count; i++) json_push(&resident, describe_resident(&status->snapshots[i]));
    json_put(&entry, "resident", resident);
    json_push(&gathering->entries, entry);
}

bool control_list_models(struct repository *repository, json_t **reply, struct error *err) {
    struct gathering gathering = {repository, json_array()};
    repository_visit(repository, NULL, gather_model, &gathering);
    struct memory_use memory = stash_memory();
    *reply = json_pack("{so s{sI sI}}", "models", gathering.entries, "memory", "host", (json_int_t)memory.host,
                       "device", (json_int_t)memory.device);
    json_put(reply, "replicas", fleet_describe(repository->state.text));
    return *reply || error_no_memory(err);
}

static void gather_index_entry(void *context, const struct version_status *status) {
    struct gathering *gathering = context;
    if (gathering->only_ready && status->state != MODEL_READY) return;
    json_t *entry = json_pack("{ss}", "name", status->model);
    if (status->version != VERSION_DEFAULT) json_put(&entry, "version", json_sprintf("%" PRId64, status->version));
    put_state(&entry, status);
    json_push(&gathering->entries, entry);
}

bool control_index(struct repository *repository, bool only_ready, json_t **reply, struct error *err) {
    /* A client that loads models itself expects to see at once the one that it has just copied. */
    if (repository->options.control == CONTROL_EXPLICIT && !catalog_scan(repository, err)) return false;
    struct gathering gathering = {repository, json_array(), only_ready};
    repository_visit(repository, NULL, gather_index_entry, &gathering);
    *reply = gathering.entries;
    return *reply || error_no_memory(err);
}
