/* engine/base/error.h: a cause and a message that gains context as it rises. Every setter returns false. */
#pragma once
#include "engine/base/macros.h"

enum error_code {
    ERR_NONE,
    ERR_INVALID,      /* the caller's input or file is wrong */
    ERR_UNSUPPORTED,  /* valid, but not something Hearth does */
    ERR_NOT_FOUND,    /* no such model, snapshot, file or route */
    ERR_CONFLICT,     /* clashes with the present state */
    ERR_TOO_LARGE,    /* past a stated limit */
    ERR_UNAUTHORIZED, /* a missing or wrong token */
    ERR_WRONG_METHOD, /* the route exists, for another method */
    ERR_BUSY,         /* a queue is full: try again */
    ERR_UNAVAILABLE,  /* loading, broken or shutting down */
    ERR_NO_MEMORY,    /* on the host or a device */
    ERR_IO,           /* the system refused a read or a write */
    ERR_DEVICE,       /* a device or its library failed */
    ERR_INTERNAL,     /* our own bug */
};

struct error {
    enum error_code code;
    char message[1020];
};

bool error_set(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3);
/* Puts "<context>: " before the message, and keeps the code. */
bool error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2);
/* Appends the system's words for `number`, and takes the code from it. */
bool error_from_errno(struct error *err, int number, const char *format, ...) PRINTF_LIKE(3);
bool error_no_memory(struct error *err);
