#include "engine/base/log.h"
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static enum log_level lowest_level = LOG_LEVEL_INFO;
static enum log_format line_format = LOG_FORMAT_TEXT;

void log_configure(enum log_level lowest, enum log_format format) {
    lowest_level = lowest;
    line_format = format;
}

static void escape(const char *text, char *out) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < ' ' || *at == 0x7f) {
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
