#include "engine/stash/archive.h"
#include "tests/unit/stash/ranker.h"
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BYTES(text) text, sizeof(text) - 1
#define TENSOR(name, dtype, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static const struct load_options plain;

static const struct {
    const char *header;
    size_t data_bytes;
    const char *cause;
} bad_headers[] = {
    {"{\"bias\":", 0, "invalid JSON"},
    {"{\"bias\":3}", 0, "tensor 'bias': it has no dtype"},
    {"{" TENSOR("bias", "F8_E4M3", "[5]", "[0,5]") "}", 5, "type F8_E4M3 is not supported"},
    {"{" TENSOR("bias", "F32", "[-5]", "[0,20]") "}", 20, "tensor 'bias'"},
    {"{" TENSOR("bias", "F32", "[4294967296,4294967296]", "[0,0]") "}", 0, "tensor 'bias'"},
    {"{" TENSOR("bias", "F32", "[1,1,1,1,1,1,1,1,5]", "[0,20]") "}", 20, "at most 8 dimensions"},
    {"{" TENSOR("bias", "F32", "[5]", "[20,0]") "}", 20, "not a start and an end"},
    {"{" TENSOR("bias", "F32", "[5]", "[0,24]") "}", 24, "it has 24 bytes, but FP32 [5] takes 20"},
    {"{" TENSOR("bias", "F32", "[5]", "[0,20]") "}", 19, "cut short, in tensor 'bias'"},
    {"{" TENSOR("bias", "F32", "[5]", "[0,20]") "}", 23, "3 bytes after its last tensor"},
    {"{" TENSOR("bias", "F32", "[5]", "[9223372036854775787,9223372036854775807]") "}", 20, "follows a gap"},
    {"{" TENSOR("a", "U8", "[4]", "[0,4]") "," TENSOR("b", "U8", "[4]", "[2,6]") "}", 6, "tensor 'b' overlaps"},
    {"{" TENSOR("a", "U8", "[4]", "[0,4]") "," TENSOR("a", "U8", "[4]", "[4,8]") "}", 8, "duplicate"},
    {"{" TENSOR("bias", "I32", "[5]", "[0,20]") "}", 20, "variable 'bias': it has type INT32, but the model has FP32"},
    {"{" TENSOR("bias", "F32", "[1,5]", "[0,20]") "}", 20, "variable 'bias': it has shape [1, 5]"},
    {"{" TENSOR("other", "F32", "[5]", "[0,20]") "}", 20, "the model has no variable 'other'"},
    {"{\"__metadata__\":{\"hearth.format\":\"2\"}}", 0, "a later Hearth wrote it, in format version 2"},
};

START_TEST(a_bad_header_names_its_cause) {
    char file[512] = {0};
    uint64_t length = strlen(bad_headers[_i].header);
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, bad_headers[_i].header, length);
    write_file("file", file, sizeof length + length + bad_headers[_i].data_bytes);
    expect_refusal("file", (struct load_options){base, .job_names = true}, bad_headers[_i].cause);
}
END_TEST

static const struct {
    const char *bytes;
    size_t size;
    const char *cause;
} strangers[] = {
    {BYTES(""), "neither a safetensors nor an ONNX file"},
    {BYTES("<html>"), "neither a safetensors nor an ONNX file"},
    {BYTES("PK\3\4archive/data.pkl"), "safetensors.torch.save_file"},
    {BYTES("\x80\2\x8a\x0a"), "safetensors.torch.save_file"},
    {BYTES("version https://git-lfs.github.com/spec/v1"), "git lfs pull"},
    {BYTES("\xff\xff\xff\xff\xff\xff\xff\xff{\"a\""), "cut short, in its header"},
};

START_TEST(a_file_is_known_by_its_content) {
    ck_assert_int_eq(mkdir("folder", 0700), 0);
    write_file("folder/model.onnx", strangers[_i].bytes, strangers[_i].size);
    expect_refusal("folder/model.onnx", plain, strangers[_i].cause);
    expect_refusal("folder", plain, strangers[_i].cause);
}
END_TEST

static void expect_loads(const char *path, const struct ranker *ranker) {
    struct snapshot *snapshot = must_load(path, plain);
    expect_ranker(snapshot, ranker);
    snapshot_release(snapshot);
}

START_TEST(shards_load_with_or_without_an_index) {
    struct ranker other = ranker_make(2, ROWS, LABELS);
    ck_assert_int_eq(mkdir("shards", 0700), 0);
    expect_refusal("shards", plain, "holds no safetensors file");
    write_safetensors(&other, 1 << TABLE, "shards/one");
    write_safetensors(&other, ALL_WEIGHTS ^ 1 << TABLE, "elsewhere");
    ck_assert_int_eq(symlink("../elsewhere", "shards/two"), 0);
    write_file("shards/training_args.bin", BYTES("PK\3\4"));
    expect_loads("shards", &other);
    write_safetensors(&original, 1 << KEY, "shards/stale");
    expect_refusal("shards", plain, "tensor 'key' appears twice");
    write_file("shards/index", BYTES("\xef\xbb\xbf{\"weight_map\": {\"table\": \"one\",\r\n\"key\": \"two\"}}"));
    expect_loads("shards", &other);
    expect_loads("shards/index", &other);
    write_file("shards/index", BYTES("{\"weight_map\": {\"table\": \"one\", \"key\": \"../elsewhere\"}}"));
    expect_refusal("shards", plain, "'../elsewhere' reaches outside");
    write_file("shards/index", BYTES("{\"weight_map\": {\"table\": \"one\", \"key\": \"three\"}}"));
    expect_refusal("shards", plain, "shard three is missing");
    write_file("shards/index", BYTES("{\"weight_map\": {\"table\": \"one\", \"key\": \"one\"}}"));
    expect_refusal("shards", plain, "tensor 'key' is not in shard one");
    ranker_free(&other);
}
END_TEST

static void write_variable(const char *folder, const struct tensor *value, const char *meta) {
    char path[64];
    mkdir("flow", 0700);
    snprintf(path, sizeof path, "flow/%s", folder);
    mkdir(path, 0700);
    snprintf(path, sizeof path, "flow/%s/out", folder);
    write_file(path, value->data, tensor_bytes(value));
    snprintf(path, sizeof path, "flow/%s/meta", folder);
    if (meta) write_file(path, meta, strlen(meta));
}

START_TEST(oneflow_folders_load_with_or_without_meta) {
    struct load_options partial = {base, .job_names = true};
    fill_random(&original.weights[KEY], 50);
    fill_random(&original.weights[BIAS], 51);
    write_variable("key", &original.weights[KEY], NULL);
    write_variable("key-m", &original.weights[QUERY], NULL);
    write_variable("System-Train-TrainStep-job", &original.weights[BIAS], NULL);
    write_variable("bias", &original.weights[BIAS], "shape {\r\n  dim: 5\r\n}\r\ndata_type: kFloat\r\n");
    struct snapshot *snapshot = must_load("flow", partial);
    expect_ranker(snapshot, &original);
    snapshot_release(snapshot);
    write_variable("key", &original.weights[BIAS], NULL);
    expect_refusal("flow", partial, "variable 'key': it has 20 bytes and no meta");
    write_variable("bias", &original.weights[BIAS], "shape { dim: 6 } data_type: kFloat");
    expect_refusal("flow", partial, "variable 'bias': it has 20 bytes, but FP32 [6] takes 24");
    write_file("flow/hearth_format", BYTES("7\n"));
    expect_refusal("flow", partial, "a later Hearth wrote it");
}
END_TEST

/* {"data": OrderedDict(bias=Tensor(path=...))}, in protocol 3. */
#define STATE_DICT(path_length, path)                                                              \
    "\x80\3}q\0X\4\0\0\0dataccollections\nOrderedDict\n)Rq\1X\4\0\0\0biasconeflow\nTensor\n)\x81}" \
    "X\4\0\0\0pathX" path_length "\0\0\0" path "sbss."

START_TEST(a_oneflow_pickle_is_only_read) {
    struct load_options partial = {base, .job_names = true};
    fill_random(&original.weights[BIAS], 51);
    write_variable("tensor_7", &original.weights[BIAS], "shape { dim: 5 } data_type: kFloat");
    write_file("flow/pickled_data", BYTES(STATE_DICT("\10", "tensor_7")));
    struct snapshot *snapshot = must_load("flow", partial);
    expect_ranker(snapshot, &original);
    snapshot_release(snapshot);
    write_file("flow/pickled_data", BYTES(STATE_DICT("\20", "../flow/tensor_7")));
    expect_refusal("flow", partial, "reaches outside");
    write_file("flow/pickled_data", BYTES("\x80\3cos\nmkdir\nX\3\0\0\0ran\x85R."));
    expect_refusal("flow", partial, "not a pickle that OneFlow saved");
    ck_assert_int_ne(access("ran", F_OK), 0);
    write_file("flow/pickled_data", BYTES("\x80\3}q\0X\4\0\0\0datah\0s."));
    expect_refusal("flow", partial, "too deeply nested");
}
END_TEST

/* The sanitizers judge the reads; here, each damaged file must be listed or explained. */
START_TEST(damaged_files_are_survived) {
    static const char header[] = "\x38\0\0\0\0\0\0\0{" TENSOR("bias", "U8", "[4]", "[0,4]") "}data";
    static const char pickle[] = STATE_DICT("\10", "tensor_7");
    static const char meta[] = "shape { dim: 5 } data_type: kFloat";
    const char *samples[] = {header, pickle, meta}, *paths[] = {"file", "flow/pickled_data", "flow/tensor_7/meta"};
    size_t sizes[] = {sizeof header - 1, sizeof pickle - 1, sizeof meta - 1};
    write_variable("tensor_7", &original.weights[BIAS], meta);
    int listed = 0, refused = 0;
    for (uint64_t round = 0; round < 2000; round++) {
        struct digest random = digest_of(&round, sizeof round);
        char bytes[256];
        memcpy(bytes, samples[_i], sizes[_i]);
        for (uint64_t i = 0; i < round % 4; i++)
            bytes[(random.low >> 8 * i) % sizes[_i]] = samples[_i][(random.high >> 8 * i) % sizes[_i]];
        write_file(paths[_i], bytes, round % 7 ? sizes[_i] : (random.low >> 32) % sizes[_i]);
        struct archive archive;
        struct error err = {0};
        if (archive_open(_i ? "flow" : "file", &archive, &err))
            listed++;
        else
            refused += err.code != ERR_NONE && err.code != ERR_NO_MEMORY && *err.message;
        archive_close(&archive);
    }
    ck_assert(listed && refused && listed + refused == 2000);
}
END_TEST

TEST_CASE(formats) {
    tcase_add_checked_fixture(tests, stash_setup, stash_teardown);
    tcase_add_loop_test(tests, a_bad_header_names_its_cause, 0, COUNT(bad_headers));
    tcase_add_loop_test(tests, a_file_is_known_by_its_content, 0, COUNT(strangers));
    tcase_add_test(tests, shards_load_with_or_without_an_index);
    tcase_add_test(tests, oneflow_folders_load_with_or_without_meta);
    tcase_add_test(tests, a_oneflow_pickle_is_only_read);
    tcase_add_loop_test(tests, damaged_files_are_survived, 0, 3);
}
