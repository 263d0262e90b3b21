#include "tests/unit/import/files.h"
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct pool pool;
static char *folder;

static void *allocate(size_t bytes) {
    void *memory = pool_allocate(&pool, bytes, 1);
    if (!memory) abort();
    return memory;
}

struct bytes bytes_join(const struct bytes parts[], size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) size += parts[i].size;
    char *data = allocate(size), *at = data;
    for (size_t i = 0; i < count; i++) at = mempcpy(at, parts[i].data, parts[i].size);
    return (struct bytes){data, size};
}

struct bytes varint(uint64_t value) {
    char *data = allocate(10);
    size_t size = 0;
    for (; value >= 128; value >>= 7) data[size++] = (char)(value | 128);
    data[size++] = (char)value;
    return (struct bytes){data, size};
}

struct bytes number(int field, int64_t value) {
    return JOIN(varint((uint64_t)field << 3), varint((uint64_t)value));
}
struct bytes nested(int field, struct bytes content) {
    return JOIN(varint((uint64_t)field << 3 | 2), varint(content.size), content);
}
struct bytes text(int field, const char *value) {
    return nested(field, (struct bytes){value, strlen(value)});
}

static struct bytes each_word(const char *words, int field, struct bytes (*encode)(int field, const char *word)) {
    struct bytes all = NOTHING;
    char *rest = pool_format(&pool, "%s", words);
    for (char *word; (word = strtok_r(rest, " ", &rest));) all = JOIN(all, encode(field, word));
    return all;
}

static struct bytes size(int field, const char *word) { return number(field, strtoll(word, NULL, 10)); }

static struct bytes dimension(int field, const char *word) {
    return nested(field, strchr("-0123456789", word[0]) ? size(1, word) : text(2, word));
}

struct bytes node(const char *op, const char *inputs, const char *outputs, struct bytes more) {
    return MESSAGE(1, each_word(inputs, 1, text), each_word(outputs, 2, text), text(4, op), more);
}

struct bytes input(const char *name, int type, const char *dims) {
    return MESSAGE(11, text(1, name), nested(2, MESSAGE(1, number(1, type), nested(2, each_word(dims, 1, dimension)))));
}

struct bytes output(const char *name) {
    return nested(12, text(1, name));
}

struct bytes initializer(const char *name, int type, const char *dims, struct bytes data) {
    return MESSAGE(5, each_word(dims, 1, size), number(2, type), text(8, name), data);
}

struct bytes counting(int field, int count) {
    float *values = allocate((size_t)count * sizeof *values);
    for (int i = 0; i < count; i++) values[i] = (float)i;
    struct bytes raw = {(char *)values, (size_t)count * sizeof *values};
    return field ? nested(field, raw) : raw;
}

struct bytes external(const char *location, const char *offset) {
    return JOIN(MESSAGE(13, text(1, "location"), text(2, location)), MESSAGE(13, text(1, "offset"), text(2, offset)),
                number(14, 1));
}

struct bytes model(struct bytes graph) {
    return JOIN(number(1, 8), nested(7, graph), nested(8, number(2, 17)));
}

static void make_folder(void) {
    folder = pool_format(&pool, "%s/hearth-import-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    ck_assert(folder && mkdtemp(folder));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void remove_folder(void) {
    ck_assert_int_eq(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
    pool_free(&pool);
}

void add_folder_fixture(TCase *tests) { tcase_add_checked_fixture(tests, make_folder, remove_folder); }

const char *in_folder(const char *name) { return pool_format(&pool, "%s/%s", folder, name); }

const char *save(const char *name, struct bytes content) {
    const char *path = in_folder(name);
    remove(path); /* truncating a file makes some file systems flush it */
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(content.data, 1, content.size, file) == content.size && !fclose(file));
    return path;
}

bool import(struct bytes content, struct model_file **file, struct graph **graph, struct error *err) {
    if (!model_file_open(save("model.onnx", content), NULL, file, err)) return false;
    if (model_file_build(*file, NULL, graph, err)) return true;
    model_file_close(*file);
    return false;
}

void expect_refusal(struct bytes content, enum error_code code, const char *cause) {
    struct model_file *file;
    struct graph *graph;
    struct error err;
    ck_assert_msg(!import(content, &file, &graph, &err), "it loaded, in spite of: %s", cause);
    ck_assert_msg(strstr(err.message, cause), "'%s' lacks '%s'", err.message, cause);
    ck_assert_int_eq(err.code, code);
}
