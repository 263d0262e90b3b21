/* Lineups and their parts, and the leases that requests take on them. */
#include "server/repository/records.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool resident_make(const char *name, struct snapshot *snapshot, struct resident **out, struct error *err) {
    *out = malloc(sizeof **out);
    if (!*out) {
        snapshot_release(snapshot);
        return error_no_memory(err);
    }
    **out = (struct resident){.references = 1, .snapshot = snapshot, .digest = snapshot_digest(snapshot)};
    snprintf((*out)->name, sizeof(*out)->name, "%s", name);
    return true;
}

struct resident *resident_retain(struct resident *resident) {
    resident->references++;
    return resident;
}

void resident_release(struct resident *resident) {
    if (!resident || --resident->references) return;
    snapshot_release(resident->snapshot);
    free(resident);
}

static struct profile *profile_retain(struct profile *profile) {
    profile->references++;
    return profile;
}

void profile_release(struct profile *profile) {
    if (!profile || --profile->references) return;
    model_settings_free(&profile->settings);
    free(profile->folder);
    free(profile);
}

static void lineup_destroy(struct remains *remains) {
    struct lineup *lineup = (struct lineup *)remains;
    for (int i = 0; i < lineup->count; i++) resident_release(lineup->residents[i]);
    resident_release(lineup->base);
    profile_release(lineup->profile);
    version_release(lineup->version);
    free(lineup);
}

bool lineup_make(struct version *version, struct profile *profile, struct resident *base, int capacity,
                 struct lineup **out, struct error *err) {
    *out = malloc(sizeof **out + (size_t)capacity * sizeof(struct resident *));
    if (!*out) return error_no_memory(err);
    **out = (struct lineup){.remains.destroy = lineup_destroy,
                            .references = 1,
                            .version = version_retain(version),
                            .profile = profile_retain(profile),
                            .base = resident_retain(base)};
    return true;
}

struct resident *lineup_include(struct lineup *lineup, struct resident *resident) {
    if (!resident) return NULL;
    struct resident *equal = lineup_find(lineup, resident->name, &resident->digest);
    return equal ? equal : (lineup->residents[lineup->count++] = resident_retain(resident));
}

struct resident *lineup_find(const struct lineup *lineup, const char *name, const struct digest *digest) {
    for (int i = 0; lineup && i < lineup->count; i++) {
        struct resident *resident = lineup->residents[i];
        if (strcmp(resident->name, name) == 0 && (!digest || digest_equal(resident->digest, *digest))) return resident;
    }
    return NULL;
}

struct lineup *lineup_retain(struct lineup *lineup) {
    if (lineup) lineup->references++;
    return lineup;
}

void lineup_release(struct lineup *lineup) {
    if (lineup && --lineup->references == 0) reaper_add(&lineup->version->model->repository->reaper, &lineup->remains);
}

struct snapshot_status lineup_status(const struct lineup *lineup, const struct resident *resident) {
    bool live = resident == lineup->live;
    double traffic =
        (live ? 1 - lineup->canary_traffic : 0) + (resident == lineup->canary ? lineup->canary_traffic : 0);
    return (struct snapshot_status){resident->name,     resident->snapshot,   live, traffic, resident->requests,
                                    resident->failures, resident->nanoseconds};
}

/* A key's place depends on the canary's name, so that each canary meets other users, and not on its share, so that
 * raising the share moves nobody back. Requests without a key step round by the golden ratio, which deals evenly. */
static bool goes_to_canary(struct lineup *lineup, const char *key) {
    uint64_t place;
    if (key) {
        struct digest digest = digest_of_text(key);
        digest_add_text(&digest, lineup->canary->name);
        place = digest.low;
    } else {
        place = ++lineup->turns * UINT64_C(0x9e3779b97f4a7c15);
    }
    return (double)(place >> 11) * 0x1p-53 < lineup->canary_traffic;
}

static struct resident *choose(struct lineup *lineup, const struct lease_request *request) {
    if (request->snapshot) return lineup_find(lineup, request->snapshot, NULL);
    return lineup->canary && !request->spares_canary && goes_to_canary(lineup, request->routing_key) ? lineup->canary
                                                                                                     : lineup->live;
}

bool repository_acquire(struct repository *repository, const struct lease_request *request, struct lease *out,
                        struct error *err) {
    *out = (struct lease){0};
    struct version *version;
    pthread_mutex_lock(&repository->lock);
    bool ok = catalog_find_version(repository, request->model, request->version, &version, err) &&
              (version_serves(version) || version_explain(version, err));
    struct lineup *lineup = ok ? lineup_retain(version->lineup) : NULL;
    pthread_mutex_unlock(&repository->lock);
    if (!lineup) return false;

    struct resident *resident = choose(lineup, request);
    if (!resident) {
        lineup_release(lineup);
        return error_set(err, ERR_NOT_FOUND, "model '%s' has no resident snapshot '%.200s'", request->model,
                         request->snapshot);
    }
    repository->activity.begun++;
    *out = (struct lease){.model = version->model->name,
                          .version = version->number,
                          .folder = lineup->profile->folder,
                          .settings = &lineup->profile->settings,
                          .media = media_of_version(lineup->profile->media, version->number),
                          .device = job_device(snapshot_job(resident->snapshot)),
                          .attachment = version->attachment,
                          .snapshot = resident->snapshot,
                          .snapshot_name = resident->name,
                          .lineup = lineup,
                          .resident = resident};
    return true;
}

const struct media *lease_media(struct repository *repository, const struct lease *lease, struct lease *lender) {
    struct lease_request wanted = {lease->settings->from, VERSION_DEFAULT, .spares_canary = true};
    struct error unused;
    *lender = (struct lease){0};
    bool borrows =
        wanted.model && !lease->media->is_described && repository_acquire(repository, &wanted, lender, &unused);
    return borrows ? lender->media : lease->media;
}

void lease_record(const struct lease *lease, bool succeeded, int64_t nanoseconds) {
    lease->resident->requests++;
    lease->resident->nanoseconds += (uint64_t)nanoseconds;
    if (!succeeded) lease->resident->failures++;
}

void lease_release(struct lease *lease) {
    if (lease->lineup) lease->lineup->version->model->repository->activity.ended++;
    lineup_release(lease->lineup);
    *lease = (struct lease){0};
}
