/* The ledger on disk. Replacing state.json is the one step that commits a change, so that file also carries the
 * change's event. The event joins history.jsonl with the next change, and a crash can only write it there twice. */
#include "server/repository/history.h"
#include "server/repository/ledger.h"
#include "server/repository/state.h"
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char *const kind_names[] = {[LAYER_BASE] = "base", [LAYER_FILE] = "file", [LAYER_CHANGES] = "changes"};

struct path ledger_file(const char *folder) {
    return path_join(folder, "state.json");
}

struct path ledger_changes_file(const char *folder, int64_t id) {
    return path_format("%s/changes/%" PRId64 ".safetensors", folder, id);
}

static bool parse_layer(json_t *object, struct ledger *ledger) {
    json_int_t id, over, bytes;
    const char *kind, *name, *digest;
    int job_names, folded, pinned;
    if (json_unpack(object, "{sI ss ss sI sb sb sb sI ss}", "id", &id, "name", &name, "kind", &kind, "over", &over,
                    "job_names", &job_names, "folded", &folded, "pinned", &pinned, "bytes", &bytes, "digest", &digest))
        return false;
    struct snapshot_layer layer = {id, over, LAYER_BASE, job_names, folded, pinned, bytes};
    while (layer.kind < COUNT(kind_names) && strcmp(kind, kind_names[layer.kind]) != 0) layer.kind++;
    int64_t before = ledger->layer_count ? ledger->layers[ledger->layer_count - 1].id : 0;
    struct error err;
    if (layer.kind == COUNT(kind_names) || id <= before || id > ledger->last_id ||
        (over && !ledger_layer(ledger, over)) || !name_check("snapshot", name, &err) ||
        !digest_parse(digest, &layer.digest))
        return false;
    snprintf(layer.name, sizeof layer.name, "%s", name);
    ledger->layers[ledger->layer_count++] = layer;
    return true;
}

static bool parse_document(json_t *document, struct ledger *out) {
    json_int_t sequence, last_id, live, canary;
    json_t *trail, *layers, *event, *element;
    int previous_unloaded;
    if (json_unpack(document, "{sI sI sI sI sF so sb so so}", "sequence", &sequence, "last_id", &last_id, "live", &live,
                    "canary", &canary, "canary_traffic", &out->canary_traffic, "trail", &trail, "previous_unloaded",
                    &previous_unloaded, "layers", &layers, "last_event", &event) ||
        json_array_size(trail) > MAX_TRAIL || !json_is_object(event))
        return false;
    out->sequence = sequence, out->last_id = last_id, out->live = live, out->canary = canary;
    out->previous_unloaded = previous_unloaded;
    out->last_event = json_incref(event);
    size_t i;
    json_array_foreach (layers, i, element) {
        if (!parse_layer(element, out)) return false;
    }
    json_array_foreach (trail, i, element) {
        out->trail[out->trail_count++] = json_integer_value(element);
        if (!ledger_previous(out)) return false;
    }
    return (!live || ledger_layer(out, live)) && (!canary || ledger_layer(out, canary));
}

bool ledger_parse(const char *path, const char *text, struct ledger *out, struct error *err) {
    *out = (struct ledger){0};
    json_t *document;
    if (!document_parse(path, text, &document, err)) return false;
    out->layers = calloc(json_array_size(json_object_get(document, "layers")) + 1, sizeof *out->layers);
    errno = 0; /* Even json_unpack allocates. */
    bool ok = (out->layers || error_no_memory(err)) &&
              (parse_document(document, out) ||
               (errno == ENOMEM
                    ? error_no_memory(err)
                    : error_set(err, ERR_CONFLICT, "%s is damaged: restore it, or remove it to start afresh", path)));
    json_decref(document);
    if (!ok) ledger_free(out);
    return ok;
}

static json_t *describe_layer(const struct snapshot_layer *layer) {
    return json_pack("{sI ss ss sI sb sb sb sI ss}", "id", (json_int_t)layer->id, "name", layer->name, "kind",
                     kind_names[layer->kind], "over", (json_int_t)layer->over, "job_names", layer->job_names, "folded",
                     layer->folded, "pinned", layer->pinned, "bytes", (json_int_t)layer->bytes, "digest",
                     digest_text(layer->digest).text);
}

static json_t *describe(const struct ledger *ledger) {
    json_t *trail = json_array(), *layers = json_array();
    for (int i = 0; i < ledger->trail_count; i++) json_push(&trail, json_integer(ledger->trail[i]));
    for (int i = 0; i < ledger->layer_count; i++) json_push(&layers, describe_layer(&ledger->layers[i]));
    return json_pack("{si sI sI sI sI sf so sb so sO}", "format", STATE_FORMAT, "sequence",
                     (json_int_t)ledger->sequence, "last_id", (json_int_t)ledger->last_id, "live",
                     (json_int_t)ledger->live, "canary", (json_int_t)ledger->canary, "canary_traffic",
                     ledger->canary_traffic, "trail", trail, "previous_unloaded", ledger->previous_unloaded, "layers",
                     layers, "last_event", ledger->last_event);
}

static struct phrase time_now(void) {
    struct timespec now;
    struct tm parts;
    struct phrase phrase;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(phrase.text, sizeof phrase.text, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(phrase.text + length, sizeof phrase.text - length, ".%03ldZ", now.tv_nsec / 1000000);
    return phrase;
}

bool ledger_commit(struct ledger *ledger, const char *folder, json_t *event, struct digest *written,
                   struct error *err) {
    json_t *dated = json_pack("{sI ss}", "sequence", (json_int_t)ledger->sequence + 1, "time", time_now().text);
    bool ok = (json_object_update(dated, event) == 0 || error_no_memory(err)) &&
              (!ledger->last_event || history_append(folder, ledger->last_event, err));
    json_decref(event);
    json_decref(ledger->last_event);
    ledger->last_event = dated;
    ledger->sequence++;
    return ok && document_write(ledger_file(folder).text, describe(ledger), written, err);
}

void ledger_sweep(const struct ledger *ledger, const char *folder) {
    struct path changes = path_join(folder, "changes");
    struct listing listing;
    listing_read(changes.text, &listing);
    for (int i = 0; i < listing.count; i++)
        if (!ledger_layer(ledger, strtoll(listing_name(&listing, i), NULL, 10)))
            unlink(path_join(changes.text, listing_name(&listing, i)).text);
    listing_free(&listing);
}
