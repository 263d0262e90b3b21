#include "config/text_file.h"
#include "server/media/files.h"
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_LABELS = 1 << 22 };

const char *const media_file_names[] = {"config.json", "tokenizer.json", "vocab.txt", "preprocessor_config.json", NULL};

const char *member_text(const json_t *object, const char *key, const char *otherwise) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : otherwise;
}

bool member_flag(const json_t *object, const char *key, bool otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

int64_t member_count(const json_t *object, const char *key, int64_t otherwise) {
    const json_t *value = json_object_get(object, key);
    double number = json_is_number(value) ? json_number_value(value) : -1;
    return number >= 0 && number <= INT32_MAX ? (int64_t)number : otherwise;
}

static bool is_there(const char *path) { return lstat(path, &(struct stat){0}) == 0; }

bool media_file_text(struct media_files *files, const char *name, struct pool *pool, const char **path, char **out,
                     struct error *err) {
    *out = NULL;
    for (size_t i = 0; !*out && i < COUNT(files->folders) && files->folders[i]; i++) {
        *path = pool_format(pool, "%s/%s", files->folders[i], name);
        if (!*path) return error_no_memory(err);
        if (is_there(*path) && !text_file_read(*path, pool, out, err)) return false;
    }
    if (!*out) return true;
    digest_add_text(&files->settings->digest, *path);
    digest_add_text(&files->settings->digest, *out);
    return true;
}

static bool parse_file(const char *path, const char *text, json_t **out, struct error *err) {
    json_error_t problem;
    bool ok = json_read(text, strlen(text), 0, out, &problem, err);
    /* Python's integers have no limit. */
    if (!ok && err->code == ERR_INVALID && json_error_code(&problem) == json_error_numeric_overflow)
        ok = json_read(text, strlen(text), JSON_DECODE_INT_AS_REAL, out, &problem, err);
    if (ok || err->code != ERR_INVALID) return ok;
    return error_set(err, ERR_INVALID, "%s:%d: %s", path, problem.line, problem.text);
}

bool media_file_read(struct media_files *files, const char *name, json_t **out, struct error *err) {
    struct pool scratch = {0};
    const char *path = NULL;
    char *text;
    *out = NULL;
    bool ok = media_file_text(files, name, &scratch, &path, &text, err) && (!text || parse_file(path, text, out, err));
    pool_free(&scratch);
    return ok;
}

bool media_keep_problem(struct media_files *files, const struct error *problem, const char **out, struct error *err) {
    if (error_may_pass(problem)) return *err = *problem, false;
    digest_add_text(&files->settings->digest, problem->message);
    *out = pool_format(&files->settings->pool, "%s", problem->message);
    return *out || error_no_memory(err);
}

static bool read_labels(struct media_files *files, struct text_list *out, struct error *err) {
    struct pool *pool = &files->settings->pool;
    json_t *names = json_object_get(files->config, "id2label"), *name;
    const char *key;
    *out = files->settings->labels;
    if (out->count || !json_object_size(names)) return true;
    json_object_foreach (names, key, name)
        out->count = (int)MAX(out->count, (long)MIN(strtoul(key, NULL, 10), MOST_LABELS - 1) + 1);
    out->items = POOL_NEW(pool, const char *, out->count);
    if (!out->items) return error_no_memory(err);
    for (int i = 0; i < out->count; i++) out->items[i] = "";
    json_object_foreach (names, key, name) {
        unsigned long index = strtoul(key, NULL, 10);
        if (index >= MOST_LABELS || !json_is_string(name)) continue;
        out->items[index] = pool_format(pool, "%s", json_string_value(name));
        if (!out->items[index]) return error_no_memory(err);
    }
    return true;
}

static enum scoring scoring_of(const struct media_files *files) {
    const char *problem = member_text(files->config, "problem_type", "");
    if (files->settings->media.scoring) return files->settings->media.scoring;
    if (strcmp(problem, "multi_label_classification") == 0) return SCORING_SIGMOID;
    return strcmp(problem, "regression") == 0 ? SCORING_RAW : SCORING_AUTO;
}

/* Puts a further entry at the head of the list. */
static bool read_entry(struct media_files files, int64_t version, const struct media **list, struct error *err) {
    struct media *media = POOL_NEW(&files.settings->pool, struct media, 1);
    if (!media) return error_no_memory(err);
    struct error problem;
    bool has_config = media_file_read(&files, "config.json", &files.config, &problem);
    *media = (struct media){.scoring = scoring_of(&files), .version = version, .next = *list};
    *list = media;
    bool ok = read_labels(&files, &media->labels, err) && text_settings_read(&files, media, err) &&
              image_settings_read(&files, media, err);
    json_decref(files.config);
    if (!ok || has_config || !media_keep_problem(&files, &problem, &media->text.problem, err)) return ok && has_config;
    media->image.problem = media->text.pooling_problem = media->text.problem;
    return true;
}

static bool read_version(const char *folder, const char *name, struct model_settings *settings,
                         const struct media **list, struct error *err) {
    if (name[strspn(name, "0123456789")] || (name[0] == '0' && name[1])) return true;
    const char *own = pool_format(&settings->pool, "%s/%s", folder, name);
    for (const char *const *file = media_file_names; *file; file++) {
        const char *path = pool_format(&settings->pool, "%s/%s/%s", folder, name, *file);
        if (!own || !path) return error_no_memory(err);
        if (is_there(path))
            return read_entry((struct media_files){{own, folder}, settings}, strtoll(name, NULL, 10), list, err);
    }
    return true;
}

bool media_read(const char *folder, struct model_settings *settings, const struct media **out, struct error *err) {
    const char *export = pool_format(&settings->pool, "%s/onnx", folder);
    *out = NULL;
    bool ok =
        export ? read_entry((struct media_files){{folder, export}, settings}, -1, out, err) : error_no_memory(err);
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (ok && count < 0 && errno != ENOENT && errno != ENOTDIR)
        return error_from_errno(err, errno, "cannot list %s", folder);
    for (int i = 0; i < count; i++) {
        ok = ok && read_version(folder, entries[i]->d_name, settings, out, err);
        free(entries[i]);
    }
    free(entries);
    return ok;
}

const struct media *media_of_version(const struct media *media, int64_t version) {
    while (media->next && media->version != version) media = media->next;
    return media;
}
