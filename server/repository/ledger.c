/* The ledger in memory. ledger_file.c reads and writes it. */
#include "server/repository/ledger.h"
#include <stdlib.h>
#include <string.h>

bool ledger_copy(const struct ledger *from, struct ledger *out, struct error *err) {
    *out = (struct ledger){0};
    struct snapshot_layer *layers = calloc((size_t)from->layer_count + 1, sizeof *layers);
    if (!layers) return error_no_memory(err);
    for (int i = 0; i < from->layer_count; i++) layers[i] = from->layers[i];
    *out = *from;
    out->layers = layers;
    json_incref(out->last_event);
    return true;
}

void ledger_free(struct ledger *ledger) {
    free(ledger->layers);
    json_decref(ledger->last_event);
    *ledger = (struct ledger){0};
}

static int compare_id(const void *key, const void *element) {
    int64_t id = *(const int64_t *)key, other = ((const struct snapshot_layer *)element)->id;
    return (id > other) - (id < other);
}

struct snapshot_layer *ledger_layer(const struct ledger *ledger, int64_t id) {
    if (!ledger->layer_count) return NULL;
    return bsearch(&id, ledger->layers, (size_t)ledger->layer_count, sizeof *ledger->layers, compare_id);
}

struct snapshot_layer *ledger_previous(const struct ledger *ledger) {
    return ledger->trail_count ? ledger_layer(ledger, ledger->trail[ledger->trail_count - 1]) : NULL;
}

bool ledger_holds(const struct ledger *ledger, const struct snapshot_layer *layer) {
    return layer->id == ledger->live || layer->id == ledger->canary || layer->pinned ||
           (layer == ledger_previous(ledger) && !ledger->previous_unloaded);
}

static bool is_named(const struct snapshot_layer *layer, const char *name) {
    return layer && strcmp(layer->name, name) == 0;
}

struct snapshot_layer *ledger_named(const struct ledger *ledger, const char *name) {
    struct snapshot_layer *live = ledger_layer(ledger, ledger->live), *newest = NULL;
    if (is_named(live, name)) return live;
    for (int i = ledger->layer_count - 1; i >= 0; i--) {
        struct snapshot_layer *layer = &ledger->layers[i];
        if (!is_named(layer, name)) continue;
        if (ledger_holds(ledger, layer)) return layer;
        if (!newest) newest = layer;
    }
    return newest;
}

static bool is_made_from(const struct ledger *ledger, const struct snapshot_layer *layer, const char *name) {
    while (layer && !is_named(layer, name)) layer = ledger_layer(ledger, layer->over);
    return layer != NULL;
}

const struct snapshot_layer *ledger_dependent(const struct ledger *ledger, const char *name) {
    for (int i = ledger->layer_count - 1; i >= 0; i--) {
        const struct snapshot_layer *layer = &ledger->layers[i];
        if (ledger_holds(ledger, layer) && !is_named(layer, name) && is_made_from(ledger, layer, name)) return layer;
    }
    return NULL;
}

bool ledger_add(struct ledger *ledger, struct snapshot_layer *layer, struct error *err) {
    struct snapshot_layer *layers = reallocarray(ledger->layers, (size_t)ledger->layer_count + 1, sizeof *layers);
    if (!layers) return error_no_memory(err);
    layer->id = ++ledger->last_id;
    layers[ledger->layer_count++] = *layer;
    ledger->layers = layers;
    return true;
}

static void trail_remove(struct ledger *ledger, int index) {
    ledger->trail_count--;
    memmove(&ledger->trail[index], &ledger->trail[index + 1],
            (size_t)(ledger->trail_count - index) * sizeof ledger->trail[0]);
}

/* An edit on the trail keeps a file of ours alive, so fewer of those are remembered than of loads. */
static void trail_push(struct ledger *ledger, int64_t id) {
    if (ledger->trail_count == MAX_TRAIL) trail_remove(ledger, 0);
    ledger->trail[ledger->trail_count++] = id;
    ledger->previous_unloaded = false;
    int edits = 0;
    for (int i = ledger->trail_count - 1; i >= 0; i--)
        if (ledger_layer(ledger, ledger->trail[i])->kind == LAYER_CHANGES && ++edits > MAX_TRAIL_EDITS)
            trail_remove(ledger, i);
}

void ledger_switch(struct ledger *ledger, int64_t id, bool remember) {
    if (remember && ledger->live) trail_push(ledger, ledger->live);
    ledger->live = id;
    ledger->canary = 0;
    ledger->canary_traffic = 0;
}

void ledger_demote(struct ledger *ledger, const char *name) {
    for (int i = 0; i < ledger->layer_count; i++)
        if (is_named(&ledger->layers[i], name)) ledger->layers[i].pinned = false;
    if (is_named(ledger_layer(ledger, ledger->canary), name)) ledger_switch(ledger, ledger->live, false);
}

void ledger_release(struct ledger *ledger, const char *name) {
    ledger_demote(ledger, name);
    if (is_named(ledger_previous(ledger), name)) ledger->previous_unloaded = true;
}

void ledger_forget(struct ledger *ledger, const char *name) {
    for (int i = ledger->trail_count - 1; i >= 0; i--) {
        if (!is_made_from(ledger, ledger_layer(ledger, ledger->trail[i]), name)) continue;
        if (i == ledger->trail_count - 1) ledger->previous_unloaded = false;
        trail_remove(ledger, i);
    }
}

bool ledger_collect(struct ledger *ledger, struct error *err) {
    bool *needed = calloc((size_t)ledger->layer_count + 1, sizeof *needed);
    if (!needed) return error_no_memory(err);
    for (int i = 0; i < ledger->trail_count; i++)
        needed[ledger_layer(ledger, ledger->trail[i]) - ledger->layers] = true;
    for (int i = ledger->layer_count - 1; i >= 0; i--) {
        const struct snapshot_layer *layer = &ledger->layers[i];
        needed[i] |= ledger_holds(ledger, layer);
        if (needed[i] && layer->over) needed[ledger_layer(ledger, layer->over) - ledger->layers] = true;
    }
    int kept = 0;
    for (int i = 0; i < ledger->layer_count; i++)
        if (needed[i]) ledger->layers[kept++] = ledger->layers[i];
    ledger->layer_count = kept;
    free(needed);
    return true;
}
