/* engine/stash/buffer.h: the stash itself: every weight in the process, as counted buffers that are found by content.
 * Its maker fills a buffer and then publishes it. From then on it never changes, and any thread may use it. */
#pragma once
#include "engine/stash/content.h"
#include "engine/stash/snapshot.h"

struct buffer {
    void *data;
    size_t bytes;
    struct device *device;  /* NULL for host memory */
    struct content content; /* of a page */
    struct buffer **pages;  /* a table holds these, and its data is their addresses */
    int64_t page_count;
    /* The rest is the stash's own. */
    struct digest key;
    struct slab *slab;
    _Atomic int64_t references;
    bool published;
};

/* The key of whatever `kind` of thing is made from `content`, in the memory of `device`. */
struct digest buffer_key(const char *kind, struct digest content, const struct device *device);

/* Both leave the data unset. Pages come in large numbers of one size, and are cut from slabs. */
MUST_USE bool buffer_create(struct device *device, size_t bytes, struct buffer **out, struct error *err);
MUST_USE bool buffer_create_page(struct device *device, size_t bytes, struct buffer **out, struct error *err);
/* Fills an unpublished buffer from host memory. */
MUST_USE bool buffer_write(struct buffer *buffer, const void *from, struct error *err);
/* If the key is taken, *buffer is released and becomes the one that has it. The caller holds *buffer either way. */
MUST_USE bool buffer_publish(struct buffer **buffer, struct digest key, struct error *err);

/* A new reference, or NULL. */
struct buffer *buffer_find(struct digest key);
bool buffer_exists(struct digest key);
struct buffer *buffer_retain(struct buffer *buffer);
/* Accepts NULL. */
void buffer_release(struct buffer *buffer);

/* Adds up published buffers, each once. `own` is what would be freed if each entry of `held` were released. */
void buffer_measure(struct buffer *const held[], int count, struct memory_use *all, struct memory_use *own);
