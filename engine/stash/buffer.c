#include "engine/stash/buffer.h"
#include "engine/base/pool.h"
#include "engine/runtime/backend.h"
#include "engine/stash/slab.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* A count falls only under the lock, so a search never finds a buffer that is being freed. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct digest_table published;
static struct memory_use total;

static size_t *share_of(struct memory_use *use, const struct buffer *buffer) {
    return buffer->device ? &use->device : &use->host;
}

struct digest buffer_key(const char *kind, struct digest content, const struct device *device) {
    digest_add_text(&content, kind);
    digest_add_number(&content, (intptr_t)device);
    return content;
}

static bool create(struct device *device, size_t bytes, bool page, struct buffer **out, struct error *err) {
    struct buffer *buffer = malloc(sizeof *buffer);
    *out = NULL;
    if (!buffer) return error_no_memory(err);
    *buffer = (struct buffer){.bytes = bytes, .device = device, .references = 1};
    bool ok = page ? slab_take(device, bytes, &buffer->slab, &buffer->data, err)
                   : memory_allocate(device, bytes, &buffer->data, err);
    if (ok)
        *out = buffer;
    else
        free(buffer);
    return ok;
}

bool buffer_create(struct device *device, size_t bytes, struct buffer **out, struct error *err) {
    return create(device, bytes, false, out, err);
}

bool buffer_create_page(struct device *device, size_t bytes, struct buffer **out, struct error *err) {
    return create(device, bytes, true, out, err);
}

bool buffer_write(struct buffer *buffer, const void *from, struct error *err) {
    if (buffer->bytes == 0) return true;
    if (buffer->device) return buffer->device->backend->upload(buffer->device, buffer->data, from, buffer->bytes, err);
    memcpy(buffer->data, from, buffer->bytes);
    return true;
}

bool buffer_publish(struct buffer **buffer, struct digest key, struct error *err) {
    struct buffer *fresh = *buffer;
    pthread_mutex_lock(&lock);
    struct buffer *earlier = digest_table_find(&published, key);
    if (earlier) {
        *buffer = buffer_retain(earlier);
    } else if (digest_table_put(&published, key, fresh)) {
        fresh->key = key;
        fresh->published = true;
        *share_of(&total, fresh) += fresh->bytes;
    }
    pthread_mutex_unlock(&lock);
    if (earlier) buffer_release(fresh);
    return (*buffer)->published || error_no_memory(err);
}

struct buffer *buffer_find(struct digest key) {
    pthread_mutex_lock(&lock);
    struct buffer *buffer = digest_table_find(&published, key);
    if (buffer) buffer_retain(buffer);
    pthread_mutex_unlock(&lock);
    return buffer;
}

bool buffer_exists(struct digest key) {
    pthread_mutex_lock(&lock);
    bool exists = digest_table_find(&published, key) != NULL;
    pthread_mutex_unlock(&lock);
    return exists;
}

struct buffer *buffer_retain(struct buffer *buffer) {
    buffer->references++;
    return buffer;
}

void buffer_release(struct buffer *buffer) {
    if (!buffer) return;
    pthread_mutex_lock(&lock);
    bool last = --buffer->references == 0;
    if (last && buffer->published) {
        digest_table_remove(&published, buffer->key);
        *share_of(&total, buffer) -= buffer->bytes;
        if (published.count == 0) digest_table_free(&published);
    }
    pthread_mutex_unlock(&lock);
    if (!last) return;
    for (int64_t i = 0; i < buffer->page_count; i++) buffer_release(buffer->pages[i]);
    free(buffer->pages);
    if (buffer->slab)
        slab_return(buffer->slab, buffer->data);
    else
        memory_free(buffer->device, buffer->data, buffer->bytes);
    free(buffer);
}

struct memory_use stash_memory(void) {
    pthread_mutex_lock(&lock);
    struct memory_use use = total;
    pthread_mutex_unlock(&lock);
    return use;
}

/* Plays through a release without making it. */
struct census {
    struct pool pool;
    struct digest_table released; /* for each buffer met, how many of its references would be gone */
    struct memory_use all, own;
};

static void visit(struct census *census, const struct buffer *buffer, bool releases) {
    int64_t *released = digest_table_find(&census->released, buffer->key);
    bool first = !released;
    if (first) {
        *share_of(&census->all, buffer) += buffer->bytes;
        released = POOL_NEW(&census->pool, int64_t, 1);
        if (!released || !digest_table_put(&census->released, buffer->key, released)) return;
    }
    bool freed = releases && ++*released == buffer->references;
    if (freed) *share_of(&census->own, buffer) += buffer->bytes;
    if (first || freed)
        for (int64_t i = 0; i < buffer->page_count; i++) visit(census, buffer->pages[i], freed);
}

void buffer_measure(struct buffer *const held[], int count, struct memory_use *all, struct memory_use *own) {
    struct census census = {0};
    for (int i = 0; i < count; i++) visit(&census, held[i], true);
    *all = census.all;
    *own = census.own;
    digest_table_free(&census.released);
    pool_free(&census.pool);
}
