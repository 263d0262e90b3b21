#include "engine/stash/table.h"
#include <stdlib.h>

static struct digest page_key(const struct content *content, const struct device *device) {
    return buffer_key("page", content->digest, device);
}

static bool is_kept_whole(const struct source *source) {
    return source_is_resident(source) && source->resident->home->pages;
}

/* The resident page that serves unchanged, or NULL. */
static struct buffer *kept_page(const struct source *source, const struct paging *paging, int64_t page) {
    if (!source->resident || !source->resident->home->pages) return NULL;
    bool changed = source_replaces(source, page << paging->shift, paging_rows(paging, page));
    return changed ? NULL : source->resident->home->pages[page];
}

/* Takes `pages`, some of which may be NULL if `ok` is false. */
static bool assemble(bool ok, struct buffer **pages, int64_t count, struct device *device, struct digest key,
                     struct buffer **out, struct error *err) {
    void **addresses = ok ? calloc((size_t)count + 1, sizeof *addresses) : NULL;
    if (ok && !addresses) ok = error_no_memory(err);
    if (!ok || !buffer_create(device, (size_t)count * sizeof *addresses, out, err)) {
        for (int64_t i = 0; pages && i < count; i++) buffer_release(pages[i]);
        free(pages);
        free(addresses);
        return false;
    }
    (*out)->pages = pages;
    (*out)->page_count = count;
    for (int64_t i = 0; i < count; i++) addresses[i] = pages[i]->data;
    ok = buffer_write(*out, addresses, err) && buffer_publish(out, key, err);
    free(addresses);
    return ok;
}

/* Reads into `spare`, which becomes the page if it is new, and is otherwise left for the next. */
static bool read_page(struct reader *reader, const struct paging *paging, int64_t page, struct buffer **spare,
                      struct buffer **out, struct error *err) {
    int64_t rows = paging_rows(paging, page);
    size_t bytes = (size_t)rows * paging->row_bytes;
    bool full = bytes == paging->page_bytes;
    if (!full) {
        buffer_release(*spare);
        *spare = NULL;
    }
    if (!*spare && !(full ? buffer_create_page : buffer_create)(NULL, bytes, spare, err)) return false;
    if (!reader_rows(reader, page << paging->shift, rows, (*spare)->data, err)) return false;
    (*spare)->content = content_of_page(reader->source->dtype, (*spare)->data, bytes);
    struct digest key = page_key(&(*spare)->content, NULL);
    if ((*out = buffer_find(key))) return true;
    *out = *spare;
    *spare = NULL;
    return buffer_publish(out, key, err);
}

bool table_make(const struct source *source, struct buffer **out, struct content *content, struct error *err) {
    if (is_kept_whole(source)) {
        *out = buffer_retain(source->resident->home);
        *content = source->resident->content;
        return true;
    }
    struct paging paging = paging_of(source->dtype, &source->shape);
    struct reader reader = {source};
    struct buffer **pages = calloc((size_t)paging.pages + 1, sizeof(struct buffer *)), *spare = NULL;
    bool ok = pages || error_no_memory(err);
    *content = content_start(source->dtype, &source->shape);
    for (int64_t page = 0; ok && page < paging.pages; page++) {
        struct buffer *kept = kept_page(source, &paging, page);
        if (kept)
            pages[page] = buffer_retain(kept);
        else
            ok = read_page(&reader, &paging, page, &spare, &pages[page], err);
        if (ok) content_join(content, page, &pages[page]->content);
    }
    buffer_release(spare);
    reader_close(&reader);
    return assemble(ok, pages, paging.pages, NULL, buffer_key("table", content->digest, NULL), out, err);
}

bool table_upload(const struct buffer *table, struct device *device, struct buffer **out, struct error *err) {
    struct digest key = buffer_key("table", table->key, device);
    if ((*out = buffer_find(key))) return true;
    struct buffer **pages = calloc((size_t)table->page_count + 1, sizeof(struct buffer *));
    bool ok = pages || error_no_memory(err);
    for (int64_t i = 0; ok && i < table->page_count; i++) {
        const struct buffer *page = table->pages[i];
        struct digest own_key = page_key(&page->content, device);
        if ((pages[i] = buffer_find(own_key))) continue;
        ok = (page->slab ? buffer_create_page : buffer_create)(device, page->bytes, &pages[i], err) &&
             buffer_write(pages[i], page->data, err) && buffer_publish(&pages[i], own_key, err);
    }
    return assemble(ok, pages, table->page_count, device, key, out, err);
}

bool table_estimate(const struct source *source, struct device *device, bool exact, struct memory_use *need,
                    struct error *err) {
    if (is_kept_whole(source)) return true;
    struct paging paging = paging_of(source->dtype, &source->shape);
    if (!exact && !source->resident) {
        need->host += paging.bytes;
        need->device += device ? paging.bytes : 0;
        return true;
    }
    struct reader reader = {source};
    void *elements = exact ? malloc(paging.page_bytes + 1) : NULL;
    bool ok = !exact || elements || error_no_memory(err);
    for (int64_t page = 0; ok && page < paging.pages; page++) {
        if (kept_page(source, &paging, page)) continue;
        int64_t rows = paging_rows(&paging, page);
        size_t bytes = (size_t)rows * paging.row_bytes;
        struct content content = {0};
        if (exact && (ok = reader_rows(&reader, page << paging.shift, rows, elements, err)))
            content = content_of_page(source->dtype, elements, bytes);
        if (!exact || !buffer_exists(page_key(&content, NULL))) need->host += bytes;
        if (device && (!exact || !buffer_exists(page_key(&content, device)))) need->device += bytes;
    }
    reader_close(&reader);
    free(elements);
    return ok;
}
