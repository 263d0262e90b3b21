/* server/repository/files.h: paths, names, and writes that outlast a crash. Any thread may call these. */
#pragma once
#include "config/text_file.h"
#include "server/codec/json_tree.h"
#include <limits.h>

/* Text by value. One that would be too long is empty, so it names no file. */
struct path {
    char text[PATH_MAX];
};
struct path path_format(const char *format, ...) PRINTF_LIKE(1);
struct path path_join(const char *folder, const char *name);
struct path path_parent(const char *path);
bool has_suffix(const char *text, const char *suffix);

/* These follow symbolic links. */
bool is_file(const char *path);
bool is_folder(const char *path);

/* A model's or a snapshot's name goes in paths, headers and JSON: it is UTF-8, with no slash, no control character, no
 * dot in front and no space at either end. `what` is for the message. */
enum { NAME_SIZE = 201 };
MUST_USE bool name_check(const char *what, const char *name, struct error *err);
/* Names with slashes between them, which cannot lead out of a folder. */
MUST_USE bool relative_path_check(const char *path, struct error *err);

/* A folder's entries, sorted, without those that begin with a dot. */
struct listing {
    struct dirent **entries;
    int count;
};
/* False, with errno set and an empty listing, if it cannot be read. */
bool listing_read(const char *folder, struct listing *out);
/* The same where the folder need not exist, and is then empty. */
MUST_USE bool listing_read_optional(const char *folder, struct listing *out, struct error *err);
const char *listing_name(const struct listing *listing, int index);
void listing_free(struct listing *listing);
/* Counts the entries that match a shell pattern, and gives the first; -1 on an error. The folder need not exist. */
int folder_find_matches(const char *folder, const char *pattern, struct path *first, struct error *err);

/* The size of a file, or of all those in a folder. */
int64_t tree_bytes(const char *path);
/* Removes what it can, and follows no link. */
void tree_remove(const char *path);
/* Syncs a folder with all that is in it. */
MUST_USE bool tree_sync(const char *path, struct error *err);

/* With its parents, each synced into the one above. */
MUST_USE bool folder_make(const char *path, struct error *err);
MUST_USE bool path_sync(const char *path, struct error *err);
MUST_USE bool write_fully(int descriptor, const char *path, const void *data, size_t bytes, struct error *err);
/* Creates `name`, a checked relative path, and its folders. It must be new. */
MUST_USE bool file_create_under(const char *folder, const char *name, int *descriptor, struct error *err);
/* After a crash the file, of mode 0600, is wholly the old or the new one; once its folder is synced, the new. A failure
 * leaves the old. Writers of one path must take turns. */
MUST_USE bool file_replace(const char *path, const char *text, struct error *err);
/* The caller frees *out. Fails with ERR_NOT_FOUND if the path leads nowhere. */
MUST_USE bool file_read_text(const char *path, char **out, struct error *err);
/* The first line without the space around it. */
MUST_USE bool file_read_line(const char *path, char *out, size_t size, struct error *err);

/* The reverse of digest_text. */
bool digest_parse(const char *text, struct digest *out);
