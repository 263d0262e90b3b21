#include "engine/base/stored.h"
#include <string.h>

static bool read_unconverted(const struct stored *stored, int64_t first, int64_t count, void *out, struct error *err) {
    size_t start = (size_t)first * dtype_size(stored->dtype), bytes = (size_t)count * dtype_size(stored->dtype);
    if (!stored->bytes) return file_read_at(stored->descriptor, stored->path, stored->offset + start, bytes, out, err);
    if (bytes) memcpy(out, (const char *)stored->bytes + start, bytes);
    return true;
}

bool stored_read(const struct stored *stored, int64_t first, int64_t count, enum dtype as, void *out,
                 struct error *err) {
    if (as == stored->dtype) return read_unconverted(stored, first, count, out, err);
    uint64_t chunk[8192];
    int64_t capacity = (int64_t)(sizeof chunk / dtype_size(stored->dtype));
    for (int64_t done = 0; done < count; done += capacity) {
        int64_t size = MIN(capacity, count - done);
        if (!read_unconverted(stored, first + done, size, chunk, err)) return false;
        dtype_convert(as, (char *)out + (size_t)done * dtype_size(as), 1, stored->dtype, chunk, 1, size);
    }
    return true;
}
