/* Opens a placement's devices. */
#include "engine/runtime/group.h"
#include "engine/base/host.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void digest_rules(struct digest *digest, const struct placement_rule rules[], int count) {
    digest_add_number(digest, count);
    for (int i = 0; i < count; i++) {
        digest_add_text(digest, rules[i].pattern);
        digest_add_text(digest, rules[i].value);
    }
}

struct digest placement_digest(const struct placement *placement) {
    struct digest digest = {placement->consistent, (uint64_t)placement->timeout_ms};
    for (int i = 0; i < placement->device_count; i++) digest_add_text(&digest, placement->devices[i]);
    digest_rules(&digest, placement->sbp, placement->sbp_count);
    digest_rules(&digest, placement->parts, placement->part_count);
    return digest;
}

/* N of "cpu:N", or -1. */
static int core_group_of(const char *name) {
    bool numbered = strncmp(name, "cpu:", 4) == 0 && name[4] >= '0' && name[4] < '0' + MAX_RANKS && !name[5];
    return numbered ? name[4] - '0' : -1;
}

bool placement_is_plain(const struct placement *placement, const char **name) {
    *name = placement->device_count ? placement->devices[0] : NULL;
    return placement->device_count <= 1 && placement->part_count == 0 && (!*name || core_group_of(*name) < 0);
}

static bool is_on_node(int core, int node) {
    char path[64];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/node%d", core, node);
    return access(path, F_OK) == 0;
}

/* A NUMA node, if the process has cores on just as many as there are groups. Otherwise an even share. */
static cpu_set_t cores_of_group(int group, int groups) {
    cpu_set_t allowed, share = {0}, node = {0};
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return share;
    int total = CPU_COUNT(&allowed), first = total * group / groups, end = MAX(total * (group + 1) / groups, first + 1),
        on_nodes = 0;
    unsigned nodes = 0;
    for (int core = 0, at = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, &allowed)) continue;
        if (at >= first && at < end) CPU_SET(core, &share);
        at++;
        for (int i = 0; i < groups; i++) {
            if (!is_on_node(core, i)) continue;
            if (i == group) CPU_SET(core, &node);
            nodes |= 1U << i;
            on_nodes++;
        }
    }
    return on_nodes == total && __builtin_popcount(nodes) == groups ? node : share;
}

static bool open_members(struct device *device, const char *const names[], int count, int threads, struct error *err) {
    int groups = 2; /* so that one model on cpu:0 and another on cpu:1 keep apart */
    for (int rank = 0; rank < count; rank++) groups = MAX(groups, core_group_of(names[rank]) + 1);
    if (threads <= 0) threads = host_cores();
    struct phrase list = {""};
    for (int rank = 0; rank < count; rank++) {
        struct device **member = &device->members[rank];
        int group = core_group_of(names[rank]);
        for (int earlier = 0; earlier < rank; earlier++)
            if (strcmp(names[earlier], names[rank]) == 0) *member = device->members[earlier];
        if (!*member &&
            !device_open(group < 0 ? names[rank] : "cpu", group < 0 ? threads : MAX(threads / groups, 1), member, err))
            return false;
        device->member_count++;
        device->lanes += (*member)->lanes;
        if (group >= 0) (*member)->cores = cores_of_group(group, groups);
        if (group >= 0) snprintf((*member)->name, sizeof(*member)->name, "cpu:%d", group);
        phrase_append(&list, "%s%s", rank ? ", " : "", (*member)->name);
    }
    device->backend = device->members[0]->backend;
    device->threads = device->members[0]->threads;
    if (device->group->sharded) device->lanes = 1; /* a run has every rank */
    snprintf(device->name, sizeof device->name, "%.79s", list.text);
    snprintf(device->description, sizeof device->description, "%s view",
             device->group->sharded ? "consistent" : "mirrored");
    return true;
}

static bool parse_mark(const struct placement_rule *rule, struct mark *mark, struct error *err) {
    const char *value = rule->value;
    bool split =
        strncmp(value, "S(", 2) == 0 && value[2] >= '0' && value[2] < '0' + MAX_RANK && strcmp(value + 3, ")") == 0;
    mark->axis = split ? value[2] - '0' : -1;
    return split || strcmp(value, "B") == 0 ||
           error_set(err, ERR_INVALID, "the sbp of '%s' is '%s', expected S(axis) or B", rule->pattern, value);
}

/* Lists the ranks' devices in `names`: the placement's own, then any that only its parts use. */
static bool read_placement(const struct placement *placement, struct group *group, const char *names[MAX_RANKS],
                           struct error *err) {
    struct sharding *sharding = &group->sharding;
    if (placement->device_count > MAX_RANKS)
        return error_set(err, ERR_TOO_LARGE, "a placement has at most %d devices", MAX_RANKS);
    if (!placement->consistent && (placement->sbp_count || (placement->part_count && placement->device_count > 1)))
        return error_set(err, ERR_INVALID, "sbp, and parts beside several devices, need 'view: consistent'");
    for (; sharding->mesh < MAX(placement->device_count, 1); sharding->mesh++)
        names[sharding->mesh] = placement->device_count ? placement->devices[sharding->mesh] : "auto";
    sharding->ranks = sharding->mesh;
    sharding->marks = POOL_NEW(&group->pool, struct mark, sharding->mark_count = placement->sbp_count);
    sharding->parts = POOL_NEW(&group->pool, struct part, sharding->part_count = placement->part_count);
    if (!sharding->marks || !sharding->parts) return error_no_memory(err);
    for (int i = 0; i < placement->sbp_count; i++) {
        if (!(sharding->marks[i].pattern = pool_format(&group->pool, "%s", placement->sbp[i].pattern)))
            return error_no_memory(err);
        if (!parse_mark(&placement->sbp[i], &sharding->marks[i], err)) return false;
    }
    for (int i = 0; i < placement->part_count; i++) {
        struct part *part = &sharding->parts[i];
        if (!(part->pattern = pool_format(&group->pool, "%s", placement->parts[i].pattern)))
            return error_no_memory(err);
        while (part->rank < sharding->ranks && strcmp(names[part->rank], placement->parts[i].value) != 0) part->rank++;
        if (part->rank == MAX_RANKS)
            return error_set(err, ERR_TOO_LARGE, "a placement has at most %d devices", MAX_RANKS);
        if (part->rank == sharding->ranks) names[sharding->ranks++] = placement->parts[i].value;
    }
    group->sharded = (placement->consistent || placement->part_count) && sharding->ranks > 1;
    group->timeout_ns = (placement->timeout_ms ? placement->timeout_ms : 60000) * 1000000;
    return true;
}

bool device_open_placement(const struct placement *placement, int threads, struct device **out, struct error *err) {
    const char *names[MAX_RANKS];
    if (placement_is_plain(placement, names)) return device_open(names[0], threads, out, err);
    struct device *device = calloc(1, sizeof *device);
    *out = NULL;
    if (!device || !(device->group = calloc(1, sizeof *device->group))) {
        free(device);
        return error_no_memory(err);
    }
    if (read_placement(placement, device->group, names, err) &&
        open_members(device, names, device->group->sharding.ranks, threads, err))
        *out = device;
    else
        device_close(device);
    return *out != NULL;
}

void group_close(struct device *device) {
    for (int rank = device->member_count - 1; rank >= 0; rank--)
        if (device_first_rank(device, rank) == rank) device_close(device->members[rank]);
    pool_free(&device->group->pool);
    free(device->group);
}

int group_next_rank(struct device *device) {
    int lane = (int)(device->group->lanes_opened++ % (unsigned)device->lanes), rank = 0;
    while (lane >= device->members[rank]->lanes) lane -= device->members[rank++]->lanes;
    return rank;
}
