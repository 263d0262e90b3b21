#include "server/repository/stamps.h"
#include "server/media/media.h"
#include "server/repository/files.h"
#include <string.h>
#include <sys/stat.h>

enum { STAMP_DEPTH = 3 };

/* These hold no weights, and a log that grows must not make a version look half-copied. */
static const char *const text_suffixes[] = {".yaml", ".pbtxt", ".txt", ".json", ".jsonl", ".md", ".log", ".py"};

void stamp_file(struct digest *stamp, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) status = (struct stat){0};
    int64_t facts[] = {(int64_t)status.st_ino, status.st_size,        status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    digest_add(stamp, facts, sizeof facts);
}

struct digest stamp_settings(const char *folder) {
    struct digest stamp = digest_of_text(folder);
    struct listing listing;
    listing_read(folder, &listing);
    for (int i = 0; i < listing.count; i++) {
        const char *name = listing_name(&listing, i);
        struct path path = path_join(folder, name);
        bool is_plain = is_file(path.text);
        if (is_plain && !has_suffix(name, ".log")) stamp_file(&stamp, path.text);
        for (const char *const *file = media_file_names; !is_plain && *file; file++)
            if (is_file(path_join(path.text, *file).text)) stamp_file(&stamp, path_join(path.text, *file).text);
    }
    listing_free(&listing);
    return stamp;
}

static bool may_hold_weights(const char *name) {
    for (size_t i = 0; i < COUNT(text_suffixes); i++)
        if (has_suffix(name, text_suffixes[i])) return has_suffix(name, ".index.json");
    return strcmp(name, "snapshots") != 0;
}

static void stamp_tree(struct digest *stamp, const char *path, int depth) {
    struct listing listing;
    if (!is_folder(path)) {
        stamp_file(stamp, path);
    } else if (depth > 0 && listing_read(path, &listing)) {
        for (int i = 0; i < listing.count; i++)
            if (may_hold_weights(listing_name(&listing, i)))
                stamp_tree(stamp, path_join(path, listing_name(&listing, i)).text, depth - 1);
        listing_free(&listing);
    }
}

void stamp_weights(struct digest *stamp, const char *path) { stamp_tree(stamp, path, STAMP_DEPTH); }
