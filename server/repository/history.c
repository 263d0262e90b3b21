#include "server/repository/history.h"
#include "server/repository/files.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Two files of this size hold some 20,000 events. */
enum { HISTORY_FILE_BYTES = 2 << 20 };
#define NEWER_FILE "history.jsonl"
#define OLDER_FILE "history.old.jsonl"
/* Lines are sent as they are stored, so 0.1 must not become 0.10000000000000001. */
#define EVENT_FORM (JSON_COMPACT | JSON_REAL_PRECISION(15))

bool history_append(const char *folder, const json_t *event, struct error *err) {
    struct path path = path_join(folder, NEWER_FILE);
    if (tree_bytes(path.text) > HISTORY_FILE_BYTES) (void)rename(path.text, path_join(folder, OLDER_FILE).text);
    char *text = json_write(event, EVENT_FORM);
    if (!text) return error_no_memory(err);
    int descriptor = open(path.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    /* The line break goes in front, where it also ends a line that a full disk cut short. */
    bool ok = (descriptor >= 0 || error_from_errno(err, errno, "cannot write %s", path.text)) &&
              write_fully(descriptor, path.text, "\n", 1, err) &&
              write_fully(descriptor, path.text, text, strlen(text), err);
    if (descriptor >= 0) close(descriptor);
    free(text);
    return ok;
}

static bool open_if_there(const char *path, struct open_file *out, struct error *err) {
    return file_open_regular(path, out, err) || err->code == ERR_NOT_FOUND;
}

static bool are_one_file(const struct open_file *a, const struct open_file *b) {
    struct stat left, right;
    return fstat(a->descriptor, &left) == 0 && fstat(b->descriptor, &right) == 0 && left.st_ino == right.st_ino;
}

static bool add_file(struct history *history, const struct open_file *file, struct error *err) {
    if (!file_read_at(file->descriptor, file->path, 0, file->bytes, history->text + history->size, err)) return false;
    history->size += file->bytes;
    history->text[history->size++] = '\n';
    return true;
}

/* A change may rename the newer file at any moment. It is opened first, so that it is then met twice, not missed. */
static bool read_lines(const char *folder, size_t spare, struct history *out, struct error *err) {
    struct path newer_path = path_join(folder, NEWER_FILE), older_path = path_join(folder, OLDER_FILE);
    struct open_file newer, older = {.descriptor = -1};
    bool ok = open_if_there(newer_path.text, &newer, err) && open_if_there(older_path.text, &older, err);
    if (ok) {
        /* It is large and seldom read, so it stays out of the heap, which would keep the memory for a while. */
        out->capacity = older.bytes + newer.bytes + 2 + spare;
        out->text = host_allocate(out->capacity);
        ok = (out->text || error_no_memory(err)) && add_file(out, &older, err) &&
             (are_one_file(&older, &newer) || add_file(out, &newer, err));
    }
    if (newer.descriptor >= 0) close(newer.descriptor);
    if (older.descriptor >= 0) close(older.descriptor);
    return ok;
}

static json_int_t sequence_of(const json_t *event) { return json_integer_value(json_object_get(event, "sequence")); }

/* Puts a comma after each event before number `end`, and drops the lines that were cut short or written twice. */
static bool sift_lines(struct history *history, json_int_t end, struct error *err) {
    char *line = history->text, *stop = line + history->size;
    history->size = 0;
    json_int_t last = 0;
    for (size_t length; line < stop; line += length + 1) {
        length = (size_t)((char *)memchr(line, '\n', (size_t)(stop - line)) - line);
        size_t written = strnlen(line, length); /* A power cut may leave zeros in place of the lines that followed. */
        json_t *event;
        if (!json_read(line, written, 0, &event, NULL, err) && err->code != ERR_INVALID) return false;
        json_int_t sequence = sequence_of(event);
        json_decref(event);
        if (!sequence || sequence == last || sequence >= end) continue;
        last = sequence;
        memmove(history->text + history->size, line, written);
        history->size += written;
        history->text[history->size++] = ',';
    }
    return true;
}

bool history_read(const char *folder, const json_t *latest, struct history *out, struct error *err) {
    *out = (struct history){0};
    if (!latest) return true;
    char *text = json_write(latest, EVENT_FORM);
    if (!text) return error_no_memory(err);
    size_t length = strlen(text);
    bool ok = read_lines(folder, length, out, err) && sift_lines(out, sequence_of(latest), err);
    if (ok) {
        memcpy(out->text + out->size, text, length);
        out->size += length;
    }
    free(text);
    return ok;
}

void history_free(struct history *history) {
    host_free(history->text, history->capacity);
    *history = (struct history){0};
}
