#include "server/repository/fleet.h"
#include "server/repository/records.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define AREA "replicas"
#define STATUS_FILE "status.json"

static void add_version(void *context, const struct version_status *status) {
    json_t *entry =
        json_pack("{so ss sn}", "model", json_text(status->model), "state", model_state_name(status->state), "live");
    if (status->version != VERSION_DEFAULT) json_put(&entry, "version", json_sprintf("%" PRId64, status->version));
    if (*status->reason) json_put(&entry, "reason", json_text(status->reason));
    for (int i = 0; i < status->snapshot_count; i++)
        if (status->snapshots[i].live) json_put(&entry, "live", json_text(status->snapshots[i].name));
    json_push(context, entry);
}

void fleet_announce(struct repository *repository, struct presence *presence) {
    struct error unlisted;
    if (!presence->joined)
        presence->joined = locked_folder_open(repository->state.text, AREA, &presence->place, &unlisted);
    if (!presence->joined) return;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    json_t *models = json_array();
    repository_visit(repository, NULL, add_version, &models);
    json_t *status = json_pack("{so si so}", "host", json_text(host), "pid", (int)getpid(), "models", models);
    char *text = json_write(status, JSON_COMPACT);
    struct digest digest = text ? digest_of_text(text) : presence->told;
    free(text);
    if (digest_equal(digest, presence->told))
        json_decref(status);
    else if (document_write(path_join(presence->place.content.text, STATUS_FILE).text, status, NULL, &unlisted))
        presence->told = digest;
}

void fleet_leave(struct presence *presence) {
    if (presence->joined) staging_close(&presence->place);
}

json_t *fleet_describe(const char *state) {
    locked_folder_sweep(state, AREA);
    struct path area = path_join(state, AREA);
    struct listing listing;
    listing_read(area.text, &listing);
    json_t *replicas = json_array();
    for (int i = 0; i < listing.count; i++) {
        struct path path = path_format("%s/%s/content/" STATUS_FILE, area.text, listing_name(&listing, i));
        struct error silent_so_far;
        char *text;
        json_t *status;
        if (file_read_text(path.text, &text, &silent_so_far) &&
            document_parse(path.text, text, &status, &silent_so_far)) {
            json_object_del(status, "format");
            json_push(&replicas, status);
        }
        free(text);
    }
    listing_free(&listing);
    return replicas;
}
