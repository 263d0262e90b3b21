/* engine/base/log.h: one line an event, on standard error. Any thread may log. */
#pragma once
#include "engine/base/macros.h"

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR };
enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON };

/* Call before other threads start. The default is text, from LOG_LEVEL_INFO up. */
void log_configure(enum log_level lowest, enum log_format format);
/* Control characters are escaped, so users' text cannot forge a line. */
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
