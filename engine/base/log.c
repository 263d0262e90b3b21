#include "engine/base/log.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static enum log_level lowest_level = LOG_LEVEL_INFO;
static enum log_format line_format = LOG_FORMAT_TEXT;

void log_configure(enum log_level lowest, enum log_format format) {
    lowest_level = lowest;
    line_format = format;
}

/* Of the UTF-8 character at `text`; 1 if there is none, as where a message was cut short. */
static size_t sequence_length(const unsigned char *text) {
    size_t length = *text > 0xf4 ? 1 : *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : *text >= 0xc2 ? 2 : 1;
    unsigned lowest = *text == 0xe0   ? 0xa0
                      : *text == 0xf0 ? 0x90
                                      : 0x80,
             highest = *text == 0xed   ? 0x9f
                       : *text == 0xf4 ? 0x8f
                                       : 0xbf;
    for (size_t i = 1; i < length; i++, lowest = 0x80, highest = 0xbf)
        if (text[i] < lowest || text[i] > highest) return 1;
    return length;
}

static void escape(const char *text, char *out) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        size_t length = sequence_length(at);
        if (length > 1) {
            out = mempcpy(out, at, length);
            at += length - 1;
            continue;
        }
        if (*at < ' ' || *at >= 0x7f) {
            out += snprintf(out, 7, "\\u%04x", *at);
            continue;
        }
        if (line_format == LOG_FORMAT_JSON && (*at == '"' || *at == '\\')) *out++ = '\\';
        *out++ = (char)*at;
    }
    *out = '\0';
}

void log_write(enum log_level level, const char *format, ...) {
    static const char *const names[] = {"debug", "info", "warning", "error"};
    if (level < lowest_level) return;
    char message[1536], escaped[6 * sizeof message], stamp[32];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    escape(message, escaped);

    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    long milliseconds = now.tv_nsec / 1000000;
    if (line_format == LOG_FORMAT_JSON)
        fprintf(stderr, "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"message\":\"%s\"}\n", stamp, milliseconds,
                names[level], escaped);
    else
        fprintf(stderr, "%s.%03ldZ %s %s\n", stamp, milliseconds, names[level], escaped);
}
