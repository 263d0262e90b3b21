/* engine/stash/archive.h: a file or folder of named tensors, in any format that Hearth reads. Formats are told apart by
 * content. One thread at a time uses an archive. */
#pragma once
#include "engine/base/digest.h"
#include "engine/base/pool.h"
#include "engine/base/stored.h"
#include "engine/import/choices.h"

/* Of what Hearth writes. */
enum { ARCHIVE_VERSION = 1 };

struct item {
    struct stored stored;
    bool untyped; /* the format gives only its size: it is listed as that many UINT8 */
};

struct archive {
    struct pool pool;
    struct text_list models; /* instead of the rest: the paths of model files */
    struct item *items;      /* sorted by name */
    int item_count;
    bool from_hearth;  /* so its names are the job's */
    bool from_oneflow; /* so it may hold optimizer state */
    const char *over;  /* if it holds only some rows of a table: the digest of the snapshot that has the others */
    const char *graph; /* if it was saved from a snapshot that brought its own graph: the digest of that */
    struct open_file *files;
    int file_count;
};

/* Lists the tensors, without reading them. Close the archive, even after a failure. */
MUST_USE bool archive_open(const char *path, struct archive *archive, struct error *err);
/* NULL if there is none. */
const struct item *archive_find(const struct archive *archive, const char *name);
/* Fails if one of its files was written to since it was listed, so that what was read may mix two versions. */
MUST_USE bool archive_check_unchanged(const struct archive *archive, struct error *err);
void archive_close(struct archive *archive);

/* The rest is for the formats. */

/* Opens a regular file, until the archive is closed if it is to `stay_open`. */
MUST_USE bool archive_add_file(struct archive *archive, const char *path, bool stay_open, struct open_file *out,
                               struct error *err);
MUST_USE bool archive_add_item(struct archive *archive, const struct item *item, struct error *err);
/* A file of at most `limit` bytes, with a 0 after them, in the archive's pool. */
MUST_USE bool archive_read_file(struct archive *archive, const char *path, size_t limit, char **out, size_t *bytes,
                                struct error *err);
/* folder/name, for a name that comes from a file: one that would leave the folder is refused. */
MUST_USE bool archive_path(struct archive *archive, const char *folder, const char *name, const char **out,
                           struct error *err);
/* Notes that Hearth wrote the archive, in the format `version`. */
MUST_USE bool archive_accept_version(struct archive *archive, const char *version, struct error *err);

struct folder_listing {
    const char *folder;
    const char **names; /* sorted, without hidden ones */
    int count;
};
