#include "tests/unit/stash/ranker.h"
#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *const weight_names[] = {"table", "query", "key", "value", "shift", "head/weight", "bias"};
struct device *device;
struct ranker original;
struct snapshot *base;

static char folder[] = P_tmpdir "/hearth-stash-XXXXXX";
static int descriptors;

static int count_descriptors(void) {
    DIR *listing = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

void stash_setup(void) {
    struct error err;
    memset(folder + strlen(folder) - 6, 'X', 6);
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    ck_assert_ok(device_open("cpu", 1, &device, &err));
    descriptors = count_descriptors();
    original = ranker_make(1, ROWS, LABELS);
    write_onnx(&original, "", "model.onnx");
    ck_assert_ok(snapshot_open("model.onnx", &(struct model_options){device}, &base, &err));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void stash_teardown(void) {
    ck_assert_int_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    ck_assert_int_eq(count_descriptors(), descriptors);
    snapshot_release(base);
    ranker_free(&original);
    device_close(device);
    ck_assert_uint_eq(stash_memory().host + stash_memory().device, 0);
}

void fill_random(struct tensor *tensor, uint64_t seed) {
    uint64_t state = digest_of(&seed, sizeof seed).low;
    for (int64_t i = 0, count = shape_elements(&tensor->shape); i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        ((float *)tensor->data)[i] = (float)(state >> 40) * 0x1p-24F - 0.5F;
    }
}

struct ranker ranker_make(uint64_t seed, int64_t rows, int64_t labels) {
    struct shape square = SHAPE(WIDTH, WIDTH);
    struct shape shapes[] = {SHAPE(rows, WIDTH),   square,       square, square, SHAPE(WIDTH),
                             SHAPE(labels, WIDTH), SHAPE(labels)};
    struct ranker ranker;
    struct error err;
    for (int i = 0; i < WEIGHT_COUNT; i++) {
        ck_assert_ok(tensor_allocate(&ranker.weights[i], DTYPE_F32, &shapes[i], &err));
        fill_random(&ranker.weights[i], seed * WEIGHT_COUNT + i);
    }
    return ranker;
}

void ranker_free(struct ranker *ranker) {
    for (int i = 0; i < WEIGHT_COUNT; i++) tensor_free(&ranker->weights[i]);
}

void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "w");
    ck_assert(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

/* Protobuf, with the length of each message in five bytes so that it can be filled in afterwards. */
static void put_varint(FILE *file, uint64_t value) {
    for (; value >= 0x80; value >>= 7) fputc((int)(value & 0x7f) | 0x80, file);
    fputc((int)value, file);
}

static void put_number(FILE *file, int field, int64_t value) {
    put_varint(file, (uint64_t)field << 3);
    put_varint(file, (uint64_t)value);
}

static void put_bytes(FILE *file, int field, const void *bytes, size_t size) {
    put_varint(file, (uint64_t)field << 3 | 2);
    put_varint(file, size);
    fwrite(bytes, 1, size, file);
}

static void put_name(FILE *file, int field, const char *prefix, const char *name) {
    char text[64];
    put_bytes(file, field, text, (size_t)snprintf(text, sizeof text, "%s%s", prefix, name));
}

static long begin_message(FILE *file, int field) {
    put_varint(file, (uint64_t)field << 3 | 2);
    fwrite("\0\0\0\0", 1, 5, file);
    return ftell(file);
}

static long end_message(FILE *file, long start) {
    long length = ftell(file) - start;
    fseek(file, start - 5, SEEK_SET);
    for (int i = 0; i < 5; i++) fputc((int)(length >> 7 * i & 0x7f) | (i < 4 ? 0x80 : 0), file);
    fseek(file, 0, SEEK_END);
    return 0;
}

#define MESSAGE(file, field)                                             \
    for (long start_##field = begin_message(file, field); start_##field; \
         start_##field = end_message(file, start_##field))

static void put_node(FILE *file, const char *prefix, const char *op, const char *output, const char *const inputs[]) {
    MESSAGE(file, 1) {
        for (; *inputs; inputs++) {
            bool is_weight = false;
            for (int i = 0; i < WEIGHT_COUNT; i++) is_weight |= strcmp(*inputs, weight_names[i]) == 0;
            put_name(file, 1, is_weight ? prefix : "", *inputs);
        }
        put_name(file, 2, "", output);
        put_name(file, 4, "", op);
    }
}

static void put_graph(FILE *file, const struct ranker *ranker, const char *prefix) {
    static const char *const nodes[][5] = {
        {"Gather", "x", "table", "ids"},
        {"MatMul", "q", "x", "query"},
        {"MatMul", "k", "x", "key"},
        {"MatMul", "v", "x", "value"},
        {"Relu", "r", "q"},
        {"Add", "rk", "r", "k"},
        {"Add", "rkv", "rk", "v"},
        {"Add", "h", "rkv", "shift"},
        {"Transpose", "t", "head/weight"},
        {"MatMul", "p", "h", "t"},
        {"Add", "y", "p", "bias"},
    };
    for (size_t i = 0; i < COUNT(nodes); i++) put_node(file, prefix, nodes[i][0], nodes[i][1], &nodes[i][2]);
    for (int i = 0; i < WEIGHT_COUNT; i++) MESSAGE(file, 5) {
            const struct tensor *weight = &ranker->weights[i];
            for (int axis = 0; axis < weight->shape.rank; axis++) put_number(file, 1, weight->shape.dim[axis]);
            put_number(file, 2, 1);
            put_name(file, 8, prefix, weight_names[i]);
            put_bytes(file, 9, weight->data, tensor_bytes(weight));
        }
    static const char ids[] = "\x0a\3ids\x12\x0b\x0a\x09\x08\7\x12\5\x0a\3\x12\1n"; /* INT64 [n] */
    static const char y[] = "\x0a\1y\x12\4\x0a\2\x08\1";                            /* FP32 */
    put_bytes(file, 11, ids, sizeof ids - 1);
    put_bytes(file, 12, y, sizeof y - 1);
}

void write_onnx(const struct ranker *ranker, const char *prefix, const char *path) {
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    put_number(file, 1, 8);
    MESSAGE(file, 7) put_graph(file, ranker, prefix);
    MESSAGE(file, 8) put_number(file, 2, 17);
    ck_assert_int_eq(fclose(file), 0);
}

void write_safetensors(const struct ranker *ranker, unsigned weights, const char *path) {
    char header[1024] = "{";
    uint64_t length = 1;
    size_t at = 0;
    for (int i = 0; i < WEIGHT_COUNT; i++) {
        const struct tensor *weight = &ranker->weights[i];
        if (!(weights >> i & 1)) continue;
        length += (uint64_t)snprintf(header + length, sizeof header - length,
                                     "\"%s\":{\"dtype\":\"F32\",\"shape\":%s,\"data_offsets\":[%zu,%zu]},",
                                     weight_names[i], shape_text(&weight->shape).text, at, at + tensor_bytes(weight));
        at += tensor_bytes(weight);
    }
    header[length - 1] = '}';
    FILE *file = fopen(path, "w");
    ck_assert(file && fwrite(&length, sizeof length, 1, file) && fwrite(header, length, 1, file));
    for (int i = 0; i < WEIGHT_COUNT; i++)
        if (weights >> i & 1) fwrite(ranker->weights[i].data, 1, tensor_bytes(&ranker->weights[i]), file);
    ck_assert_int_eq(fclose(file), 0);
}

struct snapshot *must_load(const char *path, struct load_options options) {
    struct snapshot *snapshot;
    struct error err;
    ck_assert_ok(snapshot_load(base, path, &options, &snapshot, &err));
    return snapshot;
}

void expect_refusal(const char *path, struct load_options options, const char *cause) {
    struct memory_use before = stash_memory();
    struct snapshot *snapshot;
    struct error err;
    ck_assert_msg(!snapshot_load(base, path, &options, &snapshot, &err), "expected '%s'", cause);
    ck_assert_msg(strstr(err.message, cause), "expected '%s' in '%s'", cause, err.message);
    ck_assert_ptr_null(snapshot);
    ck_assert_uint_eq(stash_memory().host, before.host);
    ck_assert_uint_eq(stash_memory().device, before.device);
}

static void compute_row(const struct ranker *ranker, int64_t id, float *y) {
    const float *w[WEIGHT_COUNT];
    for (int i = 0; i < WEIGHT_COUNT; i++) w[i] = ranker->weights[i].data;
    double hidden[WIDTH];
    for (int j = 0; j < WIDTH; j++) {
        double q = 0, rest = w[SHIFT][j];
        for (int i = 0; i < WIDTH; i++) {
            double x = w[TABLE][id * WIDTH + i];
            q += x * w[QUERY][i * WIDTH + j];
            rest += x * w[KEY][i * WIDTH + j] + x * w[VALUE][i * WIDTH + j];
        }
        hidden[j] = MAX(q, 0) + rest;
    }
    for (int64_t label = 0; label < ranker->weights[BIAS].shape.dim[0]; label++) {
        double sum = w[BIAS][label];
        for (int j = 0; j < WIDTH; j++) sum += hidden[j] * w[HEAD][label * WIDTH + j];
        y[label] = (float)sum;
    }
}

void expect_ranker(struct snapshot *snapshot, const struct ranker *ranker) {
    struct error err;
    struct tensor actual, expected;
    for (int i = 0; i < WEIGHT_COUNT; i++) {
        ck_assert_ok(snapshot_read(snapshot, weight_names[i], NULL, &actual, &err));
        ck_assert(shape_equal(&actual.shape, &ranker->weights[i].shape));
        ck_assert_msg(memcmp(actual.data, ranker->weights[i].data, tensor_bytes(&actual)) == 0, "%s", weight_names[i]);
        tensor_free(&actual);
    }
    int64_t rows = ranker->weights[TABLE].shape.dim[0], labels = ranker->weights[BIAS].shape.dim[0];
    int64_t ids[] = {0, 7, rows / 2, rows - 1};
    struct call call = {&(struct tensor){DTYPE_I64, SHAPE(COUNT(ids)), ids}, &actual};
    struct lane *lane;
    ck_assert_ok(lane_open(job_device(snapshot_job(snapshot)), LANE_SIDE, &lane, &err));
    lane_run(lane, snapshot_weights(snapshot), (struct call *[]){&call}, 1);
    lane_close(lane);
    ck_assert_msg(call.error.code == ERR_NONE, "%s", call.error.message);
    ck_assert_ok(tensor_allocate(&expected, DTYPE_F32, &SHAPE(COUNT(ids), labels), &err));
    for (size_t i = 0; i < COUNT(ids); i++) compute_row(ranker, ids[i], (float *)expected.data + i * labels);
    ck_assert_double_lt(tensor_distance(&actual, &expected), 1e-5);
    tensor_free(&actual);
    tensor_free(&expected);
}
