#include "server/codec/buffer.h"
#include "server/codec/number.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

char *buffer_reserve(struct buffer *buffer, size_t bytes) {
    enum { SMALLEST = 1024 };
    if (buffer->failed) return NULL;
    if (!buffer->data || bytes > buffer->capacity - buffer->size) {
        size_t capacity = MAX(buffer->size + bytes, MAX(2 * buffer->capacity, SMALLEST));
        char *data = bytes < SIZE_MAX / 4 ? realloc(buffer->data, capacity) : NULL;
        buffer->failed = !data;
        if (!data) return NULL;
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->size;
}

void buffer_expect(struct buffer *buffer, size_t bytes) {
    enum { HUGE_PAGE = 2 << 20, SMALLEST_FRESH = 32 << 20 }; /* Smaller blocks are reused, and need no faults. */
    char *end = buffer_reserve(buffer, bytes);
    if (end && bytes >= SMALLEST_FRESH) madvise(end + -(uintptr_t)end % HUGE_PAGE, bytes - HUGE_PAGE, MADV_HUGEPAGE);
}

void buffer_add(struct buffer *buffer, const void *data, size_t bytes) {
    char *end = buffer_reserve(buffer, bytes);
    if (!end || !bytes) return;
    memcpy(end, data, bytes);
    buffer->size += bytes;
}

void buffer_add_text(struct buffer *buffer, const char *text) { buffer_add(buffer, text, strlen(text)); }

void buffer_add_integer(struct buffer *buffer, int64_t number) {
    char *end = buffer_reserve(buffer, NUMBER_TEXT_ROOM);
    if (end) buffer->size += (size_t)(numbers_write(end, DTYPE_I64, &number, 1) - 1 - end);
}

void buffer_format(struct buffer *buffer, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    buffer_add(buffer, text, (size_t)length);
    free(text);
}

size_t utf8_length(const char *text) {
    const unsigned char *at = (const unsigned char *)text;
    if (at[0] < 0x80) return 1;
    if (at[0] < 0xc2 || at[0] > 0xf4) return 0;
    /* The second byte's range rules out overlong forms, surrogates, and what lies past U+10FFFF. */
    unsigned lowest = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
    unsigned highest = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
    if (at[1] < lowest || at[1] > highest) return 0;
    size_t length = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    for (size_t i = 2; i < length; i++)
        if ((at[i] & 0xc0) != 0x80) return 0;
    return length;
}

void buffer_add_quoted(struct buffer *buffer, const char *text) {
    char *start = buffer_reserve(buffer, 6 * strlen(text) + 3), *out = start;
    if (!start) return;
    *out++ = '"';
    for (size_t length; *text; text += MAX(length, 1)) {
        length = utf8_length(text);
        if (!length || (unsigned char)*text < ' ') {
            out += snprintf(out, 7, "\\u%04x", length ? (unsigned)*text & 0x1f : 0xfffd);
            continue;
        }
        if (*text == '"' || *text == '\\') *out++ = '\\';
        for (size_t i = 0; i < length; i++) *out++ = text[i];
    }
    *out++ = '"';
    buffer->size += (size_t)(out - start);
}

char *buffer_take(struct buffer *buffer) {
    char *data = buffer_reserve(buffer, 0) ? buffer->data : NULL;
    if (!data) free(buffer->data);
    *buffer = (struct buffer){0};
    return data;
}
