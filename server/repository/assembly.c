/* Makes the snapshots that a ledger describes, and checks each against its recorded hash. */
#include "server/repository/records.h"
#include <errno.h>
#include <stdio.h>
#include <string.h>

struct path upload_folder(const struct version *version, const char *name) {
    return path_join(path_join(version->state_folder.text, "uploads").text, name);
}

bool upload_graph(const struct version *version, const char *name, char graph[NAME_SIZE], struct error *err) {
    struct path note = path_join(upload_folder(version, name).text, GRAPH_NOTE);
    *graph = '\0';
    return !is_file(note.text) || file_read_line(note.text, graph, NAME_SIZE, err);
}

bool snapshot_find(const struct version *version, const char *name, struct path *out, struct error *err) {
    if (!name_check("snapshot", name, err)) return false;
    *out = upload_folder(version, name);
    if (!is_folder(out->text)) return layout_find_snapshot(version->folder.text, name, out, err);
    struct listing listing;
    if (!listing_read(out->text, &listing)) return error_from_errno(err, errno, "cannot read %s", out->text);
    /* An upload is always a folder. If that holds one file or one folder, the snapshot is that. */
    if (listing.count == 1) {
        struct path only = path_join(out->text, listing_name(&listing, 0));
        if (!is_file(path_join(only.text, "out").text)) *out = only; /* unless it is OneFlow's only variable */
    }
    listing_free(&listing);
    return true;
}

static bool is_recorded(const struct ledger *ledger, struct digest digest) {
    for (int i = 0; i < ledger->layer_count; i++)
        if (digest_equal(ledger->layers[i].digest, digest)) return true;
    return false;
}

/* An earlier release may have taken a checkpoint that this one has doubts about. What the ledger recorded is kept in
 * service unless it is shown to be wrong. */
static bool load_or_restore(const struct assembly *assembly, const char *name, const char *path,
                            struct load_options options, struct snapshot **out, struct error *err) {
    struct snapshot *base = assembly->base->snapshot;
    if (snapshot_load(base, path, &options, out, err)) return true;
    if (err->code != ERR_INVALID || !ledger_named(assembly->ledger, name)) return false;
    const struct error refusal = *err;
    options.waives_suspicion = true;
    if (!snapshot_load(base, path, &options, out, err)) return false;
    if (!is_recorded(assembly->ledger, snapshot_digest(*out))) {
        snapshot_release(*out);
        *err = refusal;
        return false;
    }
    log_warning("model '%s': snapshot '%s' was loaded before, so it is kept. As a new one it would be refused: %s",
                assembly->version->model->name, name, refusal.message);
    return true;
}

bool assemble_file(const struct assembly *assembly, const struct snapshot_layer *layer, struct resident *over,
                   struct resident **out, struct error *err) {
    *out = NULL;
    struct path path = ledger_changes_file(assembly->version->state_folder.text, layer->id);
    if (layer->kind == LAYER_FILE && !snapshot_find(assembly->version, layer->name, &path, err)) return false;
    char graph[NAME_SIZE];
    if (!upload_graph(assembly->version, layer->name, graph, err)) return false;
    if (!over && *graph)
        return error_set(err, ERR_CONFLICT, "snapshot '%s' needs the graph of '%s': load it by name", layer->name,
                         graph);
    struct load_options options = {.over = over ? over->snapshot : NULL, .job_names = layer->job_names};
    struct snapshot *base = assembly->base->snapshot, *snapshot;
    if (!load_or_restore(assembly, layer->name, path.text, options, &snapshot, err))
        return error_wrap(err, "snapshot '%s'", layer->name);
    if (snapshot_job(snapshot) != snapshot_job(over ? over->snapshot : base) &&
        !model_settings_check(&assembly->profile->settings, snapshot, err)) {
        snapshot_release(snapshot);
        return error_wrap(err, "snapshot '%s'", layer->name);
    }
    return resident_make(layer->name, snapshot, out, err);
}

static struct resident *find_resident(const struct assembly *assembly, const struct snapshot_layer *layer) {
    struct resident *const candidates[] = {lineup_find(assembly->known, layer->name, &layer->digest), assembly->fresh,
                                           assembly->base};
    for (size_t i = 0; i < COUNT(candidates); i++)
        if (candidates[i] && !strcmp(candidates[i]->name, layer->name) &&
            digest_equal(candidates[i]->digest, layer->digest))
            return candidates[i];
    return NULL;
}

static bool check_drift(struct assembly *assembly, struct snapshot_layer *layer, struct digest actual,
                        struct error *err) {
    if (digest_equal(actual, layer->digest)) return true;
    if (assembly->drift < (layer->kind == LAYER_BASE ? DRIFT_OF_BASE_ACCEPTED : DRIFT_ACCEPTED))
        return error_set(err, ERR_CONFLICT, "snapshot '%s' has changed on disk: its hash was %s and is now %s",
                         layer->name, digest_text(layer->digest).text, digest_text(actual).text);
    layer->digest = actual;
    assembly->drifted = true;
    return true;
}

bool assemble_layer(struct assembly *assembly, struct snapshot_layer *layer, struct resident **out, struct error *err) {
    struct resident *found = find_resident(assembly, layer), *over = NULL;
    *out = NULL;
    bool ok = true;
    if (found || layer->kind == LAYER_BASE)
        *out = resident_retain(found ? found : assembly->base);
    else
        ok = (!layer->over || assemble_layer(assembly, ledger_layer(assembly->ledger, layer->over), &over, err)) &&
             assemble_file(assembly, layer, over, out, err);
    resident_release(over);
    if (ok && check_drift(assembly, layer, (*out)->digest, err)) return true;
    resident_release(*out);
    *out = NULL;
    return false;
}

static bool assemble_declared(struct assembly *assembly, const char *name, struct resident **out, struct error *err) {
    struct resident *found = strcmp(name, BASE_NAME) ? lineup_find(assembly->known, name, NULL) : assembly->base;
    if (found) {
        *out = resident_retain(found);
        return true;
    }
    struct snapshot_layer layer = {.kind = LAYER_FILE};
    snprintf(layer.name, sizeof layer.name, "%s", name);
    return (name_check("snapshot", name, err) && assemble_file(assembly, &layer, NULL, out, err)) ||
           error_wrap(err, "model.yaml declares '%s' live", name);
}

struct filling {
    struct assembly *assembly;
    struct lineup *lineup;
    struct error *problem; /* NULL if nothing may be loaded */
    bool whole;
};

static struct resident *fill_part(struct filling *filling, struct snapshot_layer *layer, const char *part) {
    if (!layer) return NULL;
    struct resident *resident = lineup_find(filling->lineup, layer->name, &layer->digest), *loaded = NULL;
    if (!resident) resident = find_resident(filling->assembly, layer);
    struct error err;
    if (!resident && filling->problem && !assemble_layer(filling->assembly, layer, &loaded, &err) &&
        !filling->problem->code) {
        error_wrap(&err, "the %s snapshot '%s' cannot be restored, and waits for a load", part, layer->name);
        *filling->problem = err;
    }
    resident = lineup_include(filling->lineup, resident ? resident : loaded);
    resident_release(loaded);
    filling->whole &= resident != NULL;
    return resident;
}

static bool fill(struct filling *filling, struct error *err) {
    struct assembly *assembly = filling->assembly;
    struct ledger *ledger = assembly->ledger;
    const char *declared = assembly->profile->settings.live;
    struct resident *declared_live = NULL;
    bool ok = (!declared || assemble_declared(assembly, declared, &declared_live, err)) &&
              lineup_make(assembly->version, assembly->profile, assembly->base, ledger->layer_count + 2,
                          &filling->lineup, err);
    struct lineup *lineup = filling->lineup;
    if (ok) lineup->live = lineup_include(lineup, declared_live);
    resident_release(declared_live);
    if (!ok) return false;

    if (!declared) {
        lineup->live = ledger->live ? fill_part(filling, ledger_layer(ledger, ledger->live), "live")
                                    : lineup_include(lineup, assembly->base);
        /* A replica that cannot follow a switch goes on with what it has, which its replies name. */
        if (!lineup->live && assembly->known) lineup->live = lineup_include(lineup, assembly->known->live);
        lineup->canary = fill_part(filling, ledger_layer(ledger, ledger->canary), "canary");
        lineup->canary_traffic = lineup->canary ? ledger->canary_traffic : 0;
    }
    for (int i = 0; i < ledger->layer_count; i++)
        if (ledger->layers[i].pinned) fill_part(filling, &ledger->layers[i], "resident");
    lineup_include(lineup, assembly->base);
    if (!declared && !ledger->previous_unloaded)
        lineup->previous = fill_part(filling, ledger_previous(ledger), "previous");
    return true;
}

bool assemble_lineup(struct assembly *assembly, struct lineup **out, struct error *problem, struct error *err) {
    *problem = (struct error){0};
    struct filling filling = {assembly, .problem = problem};
    bool ok = fill(&filling, err);
    *out = filling.lineup;
    return ok;
}

bool reassemble_lineup(struct assembly *assembly, struct lineup **out, bool *whole, struct error *err) {
    struct filling filling = {assembly, .whole = true};
    bool ok = fill(&filling, err);
    *out = filling.lineup;
    *whole = filling.whole;
    return ok;
}
