#include "engine/base/error.h"
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Formats into a copy, so an argument may point at the message that it replaces. */
static void compose(struct error *err, const char *format, va_list arguments, const char *cause) {
    char text[sizeof err->message];
    int length = vsnprintf(text, sizeof text, format, arguments);
    if (cause && length >= 0 && (size_t)length + 3 < sizeof text) {
        size_t room = sizeof text - (size_t)length;
        snprintf(text + length, room, ": %.*s", (int)room - 3, cause);
    }
    memcpy(err->message, text, strlen(text) + 1);
}

bool error_set(struct error *err, enum error_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(err, format, arguments, NULL);
    va_end(arguments);
    err->code = code;
    return false;
}

bool error_wrap(struct error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(err, format, arguments, err->message);
    va_end(arguments);
    return false;
}

bool error_from_errno(struct error *err, int number, const char *format, ...) {
    char words[128];
    va_list arguments;
    va_start(arguments, format);
    compose(err, format, arguments, strerror_r(number, words, sizeof words));
    va_end(arguments);
    err->code = number == ENOENT ? ERR_NOT_FOUND : number == ENOMEM ? ERR_NO_MEMORY : ERR_IO;
    return false;
}

bool error_no_memory(struct error *err) { return error_set(err, ERR_NO_MEMORY, "out of memory"); }
