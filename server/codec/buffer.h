/* server/codec/buffer.h: bytes that grow at the end. A failed allocation sticks, so writers check once, at the end. */
#pragma once
#include "engine/engine.h"

struct buffer { /* Starts zeroed. The owner frees `data`. */
    char *data;
    size_t size, capacity;
    bool failed;
};

/* Makes room for `bytes` more, and returns where they go, or NULL. The caller adds what it wrote to `size`. */
char *buffer_reserve(struct buffer *buffer, size_t bytes);
/* Makes room for up to `bytes` that are about to be written. */
void buffer_expect(struct buffer *buffer, size_t bytes);
void buffer_add(struct buffer *buffer, const void *data, size_t bytes);
void buffer_add_text(struct buffer *buffer, const char *text);
void buffer_add_integer(struct buffer *buffer, int64_t number);
void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
/* As a JSON string, with its quotes. Bytes that are not UTF-8 become U+FFFD. */
void buffer_add_quoted(struct buffer *buffer, const char *text);
/* Gives up the bytes; NULL if an allocation failed. */
char *buffer_take(struct buffer *buffer);

/* The length of the UTF-8 character that starts a string; 0 if the bytes are not one. */
size_t utf8_length(const char *text);
