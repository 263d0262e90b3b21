#include "server/repository/staging.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static int open_staging_lock(const char *folder, int flags) {
    return open(path_join(folder, ".lock").text, O_RDWR | O_CLOEXEC | flags, 0666);
}

/* The area's lock keeps a sweep from seeing the new folder before that has its own. */
bool locked_folder_open(const char *state, const char *area_name, struct staging *out, struct error *err) {
    *out = (struct staging){.lock = -1};
    struct path area = path_join(state, area_name);
    struct phrase name;
    int area_lock;
    if (!random_text(&name, err) || !state_lock(state, area.text, &area_lock, err)) return false;
    out->folder = path_join(area.text, name.text);
    out->content = path_join(out->folder.text, "content");
    bool ok = (mkdir(out->folder.text, 0777) == 0 && (out->lock = open_staging_lock(out->folder.text, O_CREAT)) >= 0 &&
               flock(out->lock, LOCK_EX) == 0 && mkdir(out->content.text, 0777) == 0) ||
              error_from_errno(err, errno, "cannot make the folder %s", out->folder.text);
    close(area_lock);
    if (!ok) staging_close(out);
    return ok;
}

bool staging_open(const char *state, struct staging *out, struct error *err) {
    staging_sweep(state); /* Removing takes memory and descriptors too, so it may have failed. */
    return locked_folder_open(state, "staging", out, err);
}

bool staging_publish(struct staging *staging, const char *destination, struct error *err) {
    struct path parent = path_parent(destination);
    if (!folder_make(parent.text, err)) return false;
    if (rename(staging->content.text, destination) != 0) {
        if (errno == EEXIST || errno == ENOTEMPTY) return error_set(err, ERR_CONFLICT, "%s exists", destination);
        return error_from_errno(err, errno, "cannot create %s", destination);
    }
    if (path_sync(parent.text, err)) return true;
    staging_withdraw(staging, destination);
    return false;
}

void staging_withdraw(struct staging *staging, const char *destination) {
    if (rename(destination, staging->content.text) != 0) tree_remove(destination);
}

void staging_close(struct staging *staging) {
    if (staging->lock >= 0) close(staging->lock);
    tree_remove(staging->folder.text);
    *staging = (struct staging){.lock = -1};
}

void staging_sweep(const char *state) { locked_folder_sweep(state, "staging"); }

void locked_folder_sweep(const char *state, const char *area_name) {
    struct path area = path_join(state, area_name);
    struct error unwritable;
    int area_lock;
    if (!is_folder(area.text) || !state_lock(state, area.text, &area_lock, &unwritable)) return;
    struct listing listing;
    listing_read(area.text, &listing);
    for (int i = 0; i < listing.count; i++) {
        struct path folder = path_join(area.text, listing_name(&listing, i));
        int lock = open_staging_lock(folder.text, 0);
        bool abandoned = lock < 0 ? errno == ENOENT : flock(lock, LOCK_EX | LOCK_NB) == 0;
        if (lock >= 0) close(lock);
        if (abandoned) tree_remove(folder.text);
    }
    listing_free(&listing);
    close(area_lock);
}

bool state_discard(const char *state, const char *folder, struct error *err) {
    struct path area = path_join(state, "staging");
    struct phrase name;
    if (!random_text(&name, err) || !folder_make(area.text, err)) return false;
    struct path litter = path_join(area.text, name.text);
    if (rename(folder, litter.text) != 0) return error_from_errno(err, errno, "cannot remove %s", folder);
    bool ok = path_sync(path_parent(folder).text, err);
    tree_remove(litter.text);
    return ok;
}
