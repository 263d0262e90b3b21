/* engine/base/file.h: reading the files that users give us. They are never mapped, since they may change under us. Any
 * thread may call these. */
#pragma once
#include "engine/base/error.h"

#define LFS_POINTER_START "version https://git-lfs"

struct open_file {
    const char *path; /* borrowed */
    int descriptor;   /* -1 once it is closed */
    uint64_t bytes;
    int64_t modified_ns;
};

/* Refuses all but a regular file. The caller closes the descriptor, which is -1 after a failure. */
MUST_USE bool file_open_regular(const char *path, struct open_file *out, struct error *err);
/* Whether it has kept its size and its time since it was opened. */
bool file_is_unchanged(const struct open_file *file);
/* Reads exactly `bytes`; a file that ends sooner is ERR_INVALID. */
MUST_USE bool file_read_at(int descriptor, const char *path, uint64_t offset, size_t bytes, void *out,
                           struct error *err);
/* All of it, with a 0 after. The caller frees that, even after a failure. */
MUST_USE bool file_read_whole(const struct open_file *file, size_t limit, char **out, struct error *err);

/* Memory and disks can recover with no file changing, so such a failure is worth another try. */
static inline bool error_may_pass(const struct error *err) { return err->code == ERR_NO_MEMORY || err->code == ERR_IO; }

/* The last part of a path. */
const char *file_name(const char *path);
/* Whether a relative path from a file is absolute, or has a `..`. */
bool path_leaves_folder(const char *path);
/* 3 if a terminated text begins with UTF-8's byte-order mark, else 0. */
size_t byte_order_mark_size(const char *text);
