/* Writes snapshots, whole or as changes, in the job's names. */
#include "engine/base/pace.h"
#include "engine/stash/formats.h"
#include "engine/stash/mapping.h"
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A smaller variable is written whole. */
enum { SMALLEST_TABLE = 16 << 10 };

typedef bool writer(const struct shipment *shipment, const char *path, struct error *err);
static writer *const writers[] = {[SNAPSHOT_SAFETENSORS] = safetensors_write, [SNAPSHOT_ONEFLOW] = oneflow_write};

static bool write_bytes(FILE *file, const char *path, const void *data, size_t bytes, struct error *err) {
    return !bytes || fwrite(data, bytes, 1, file) == 1 || error_from_errno(err, errno, "cannot write %s", path);
}

static bool write_source(FILE *file, const char *path, const struct source *source, struct error *err) {
    struct paging paging = paging_of(source->dtype, &source->shape);
    struct reader reader = {source};
    void *elements = malloc(paging.page_bytes + 1);
    bool ok = elements || error_no_memory(err);
    for (int64_t page = 0; ok && page < paging.pages; page++) {
        int64_t rows = paging_rows(&paging, page);
        pace();
        ok = reader_rows(&reader, page << paging.shift, rows, elements, err) &&
             write_bytes(file, path, elements, rows * paging.row_bytes, err);
    }
    reader_close(&reader);
    free(elements);
    return ok;
}

bool file_create(const char *path, const void *head, size_t head_bytes, const struct parcel parcels[], int count,
                 struct error *err) {
    FILE *file = fopen(path, "wxe");
    if (!file) return error_from_errno(err, errno, "cannot create %s", path);
    bool ok = write_bytes(file, path, head, head_bytes, err);
    for (int i = 0; ok && i < count; i++) ok = write_source(file, path, &parcels[i].source, err);
    if (fclose(file) != 0 && ok) ok = error_from_errno(err, errno, "cannot write %s", path);
    return ok;
}

static bool sync_path(const char *path, struct error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = (descriptor >= 0 && fsync(descriptor) == 0) || error_from_errno(err, errno, "cannot sync %s", path);
    if (descriptor >= 0) close(descriptor);
    return ok;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

struct packer {
    const char *graph;
    struct pool pool;
    struct parcel *parcels;
    int count;
    bool has_rows, syncs;
};

static int widest_first(const void *left, const void *right) {
    const struct parcel *a = left, *b = right;
    int order = (int)dtype_size(b->source.dtype) - (int)dtype_size(a->source.dtype);
    return order ? order : strcmp(a->name, b->name);
}

static bool ship(struct packer *packer, const char *over, enum snapshot_format format, const char *path,
                 struct error *err) {
    struct stat status;
    char *parent = pool_format(&packer->pool, "%s", path);
    if (!parent) return error_no_memory(err);
    if (lstat(path, &status) == 0) return error_set(err, ERR_CONFLICT, "%s already exists", path);
    /* That order keeps every tensor aligned. */
    if (packer->count) qsort(packer->parcels, (size_t)packer->count, sizeof *packer->parcels, widest_first);
    struct shipment shipment = {packer->parcels, packer->count, over, packer->graph};
    if (writers[format](&shipment, path, err) &&
        (!packer->syncs || (sync_path(path, err) && sync_path(dirname(parent), err))))
        return true;
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return false;
}

static bool add_parcel(struct packer *packer, const char *name, struct source source, struct error *err) {
    return (name && POOL_APPEND(&packer->pool, packer->parcels, packer->count, (struct parcel){name, source})) ||
           error_no_memory(err);
}

bool snapshot_save(struct snapshot *snapshot, enum snapshot_format format, const char *path, struct error *err) {
    const struct origin *origin = snapshot->schema->origin;
    const struct phrase graph = digest_text(model_file_digest(origin->files->file));
    struct packer packer = {origin->is_guest ? graph.text : NULL};
    bool ok = true;
    for (int i = 0; ok && i < origin->tensor_count; i++) {
        const struct entry *entry = &snapshot->schema->entries[i];
        /* What is pinned is mostly the graph's own shapes and axes, which no reader of the file would expect. */
        bool is_weight = !origin->tensors[i].unnamed && dtype_is_real(entry->stored.dtype);
        if (entry->role == ROLE_VARIABLE ||
            (entry->role == ROLE_PINNED &&
             (is_weight || !digest_equal(entry->content.digest, origin->contents[i].digest))))
            ok = add_parcel(&packer, origin->names[i], snapshot_source(snapshot, i), err);
    }
    ok = ok && ship(&packer, NULL, format, path, err);
    pool_free(&packer.pool);
    return ok;
}

/* Lists the rows in which two resident variables of one shape differ. */
static bool compare_rows(struct pool *pool, const struct source *new, const struct source *old, int64_t **rows,
                         int64_t *count, struct error *err) {
    struct paging paging = paging_of(new->dtype, &new->shape);
    struct buffer **new_pages = new->resident->home->pages, **old_pages = old->resident->home->pages;
    struct reader new_reader = {new}, old_reader = {old};
    char *a = malloc(paging.page_bytes), *b = malloc(paging.page_bytes);
    bool ok = (a && b) || error_no_memory(err);
    for (int64_t page = 0; ok && page < paging.pages; page++) {
        if (new_pages && old_pages && new_pages[page] == old_pages[page]) continue;
        int64_t first = page << paging.shift, size = paging_rows(&paging, page);
        ok = reader_rows(&new_reader, first, size, a, err) && reader_rows(&old_reader, first, size, b, err);
        for (int64_t row = 0; ok && row < size; row++)
            if (memcmp(a + row * paging.row_bytes, b + row * paging.row_bytes, paging.row_bytes) != 0)
                ok = POOL_APPEND(pool, *rows, *count, first + row) || error_no_memory(err);
    }
    reader_close(&new_reader);
    reader_close(&old_reader);
    free(a);
    free(b);
    return ok;
}

static bool add_in_memory(struct packer *packer, const char *name, const char *suffix, struct stored stored,
                          struct error *err) {
    const struct stored *kept = pool_copy(&packer->pool, &stored, sizeof stored);
    return kept ? add_parcel(packer, pool_format(&packer->pool, "%s%s", name, suffix), source_of(kept), err)
                : error_no_memory(err);
}

static bool add_change(struct packer *packer, const char *name, const struct source *new, const struct source *old,
                       struct error *err) {
    struct paging paging = paging_of(new->dtype, &new->shape);
    if (paging.bytes < SMALLEST_TABLE || !shape_equal(&new->shape, &old->shape) || !new->resident || !old->resident)
        return add_parcel(packer, name, *new, err);
    int64_t *rows = NULL, count = 0;
    if (!compare_rows(&packer->pool, new, old, &rows, &count, err)) return false;
    if (count * (paging.row_bytes + sizeof *rows) > paging.bytes / 2) return add_parcel(packer, name, *new, err);
    char *elements = pool_allocate(&packer->pool, (size_t)count, paging.row_bytes);
    struct stored values = {.dtype = new->dtype, .shape = new->shape, .bytes = elements};
    values.shape.dim[0] = count;
    struct reader reader = {new};
    bool ok = elements || error_no_memory(err);
    for (int64_t i = 0; ok && i < count; i++)
        ok = reader_rows(&reader, rows[i], 1, elements + i * paging.row_bytes, err);
    reader_close(&reader);
    packer->has_rows = true;
    return ok && add_in_memory(packer, name, VALUES_SUFFIX, values, err) &&
           add_in_memory(packer, name, ROWS_SUFFIX,
                         (struct stored){.dtype = DTYPE_I64, .shape = SHAPE(count), .bytes = rows}, err);
}

bool snapshot_save_changes(struct snapshot *snapshot, struct snapshot *over, const char *path, struct error *err) {
    if (!snapshot_same_model(snapshot, over))
        return error_set(err, ERR_INVALID, "the two snapshots have different graphs");
    const struct origin *origin = snapshot->schema->origin;
    struct packer packer = {.syncs = true};
    bool ok = true;
    for (int i = 0; ok && i < origin->tensor_count; i++) {
        struct source new = snapshot_source(snapshot, i), old = snapshot_source(over, i);
        if (snapshot->schema->entries[i].role != ROLE_UNUSED &&
            !digest_equal(snapshot_tensor_digest(snapshot, i), snapshot_tensor_digest(over, i)))
            ok = add_change(&packer, origin->names[i], &new, &old, err);
    }
    ok = ok && ship(&packer, packer.has_rows ? digest_text(over->digest).text : NULL, SNAPSHOT_SAFETENSORS, path, err);
    pool_free(&packer.pool);
    return ok;
}
