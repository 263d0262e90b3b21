#include "config/triton_config.h"
#include "tests/unit/support/suite.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[64], path[128];

static void write_file(const char *name, const char *text) {
    strcpy(folder, "/tmp/hearth-settings-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "w");
    fputs(text, file);
    fclose(file);
}

static void remove_file(void) {
    unlink(path);
    rmdir(folder);
}

#define READ(settings, ...) settings_read(COUNT(((char *[]){__VA_ARGS__})), (char *[]){__VA_ARGS__}, settings, &err)

START_TEST(a_flag_beats_the_environment_which_beats_the_file) {
    struct settings settings;
    struct error err;
    write_file("hearth.yaml", "port: 1\nthreads: 1\nmax_queue: 1\nrepository: [a, b]\nmax_body_bytes: 2 MiB\n");
    setenv("HEARTH_CONFIG", path, 1);
    setenv("HEARTH_PORT", "2", 1);
    setenv("HEARTH_THREADS", "2", 1);
    setenv("HEARTH_ADMIN_PORT", "tcp://10.0.0.1:8000", 1);
    ck_assert_ok(READ(&settings, "--port=3", "--access-log", "c"));
    remove_file();
    ck_assert(settings.port == 3 && settings.threads == 2 && settings.max_queue == 1 && settings.admin_port == 0);
    ck_assert(settings.access_log && settings.max_body_bytes == 2 << 20 && settings.repositories.count == 1);
    ck_assert_str_eq(settings.repositories.items[0], "c");
    ck_assert_str_eq(settings.host, "127.0.0.1");
    settings_free(&settings);
}
END_TEST

START_TEST(tritons_command_line_is_understood) {
    struct settings settings;
    struct error err;
    ck_assert_ok(READ(&settings, "--model-repository=/a", "--model-store", "/b", "--http-port", "9", "--grpc-port", "1",
                      "--strict-readiness", "OFF", "--model-control-mode=explicit", "--load-model=*", "--log-verbose=1",
                      "--backend-config=onnxruntime,x=1"));
    ck_assert(settings.repositories.count == 2 && settings.port == 9 && !settings.strict_readiness);
    ck_assert(settings.control_mode == CONTROL_EXPLICIT && settings.log_level == LOG_LEVEL_DEBUG);
    ck_assert_int_eq(settings.ignored_flags.count, 2);
    settings_free(&settings);
}
END_TEST

static const struct {
    char *flag;
    const char *cause;
} bad_flags[] = {
    {"--prot=1", "unknown flag --prot; the nearest is --port"},
    {"--port=65536", "--port: expected a whole number from 0 to 65535, not '65536'"},
    {"--port", "--port needs a value"},
    {"--api-key=", "--api-key: the value is empty"},
    {"--max-body-bytes=1x", "a size such as 64MiB"},
    {"--idle-seconds=nan", "expected seconds"},
    {"--log-format=xml", "expected text|json"},
    {"--tls-key=k", "go together"},
    {"--http-restricted-api=inference:a=b", "unknown flag"},
};

START_TEST(bad_flags_are_explained) {
    struct settings settings;
    struct error err;
    ck_assert(!READ(&settings, "models", bad_flags[_i].flag));
    ck_assert_msg(strstr(err.message, bad_flags[_i].cause), "%s", err.message);
    settings_free(&settings);
}
END_TEST

START_TEST(the_example_file_holds_only_known_keys) {
    struct settings settings;
    struct error err;
    ck_assert_ok(READ(&settings, "--config", "config/hearth.example.yaml"));
    ck_assert_int_eq(settings.port, 8000);
    settings_free(&settings);
}
END_TEST

START_TEST(model_yaml_is_read_as_saved_on_windows) {
    struct model_settings settings;
    struct error err;
    write_file("model.yaml",
               "\xef\xbb\xbf---\r\nprecision: bf16 # note\r\nbatching: {max_rows: 8, max_delay_us: '5'}\r\n"
               "version: 3\r\nlive: 2024\r\nkeep:\r\n  disk: 0\r\nfrom:\r\nplacement:\r\n  devices: [cuda:1]\r\n");
    ck_assert_ok(model_settings_read(folder, "m", NULL, &settings, &err));
    remove_file();
    ck_assert(settings.precision == PRECISION_BF16 && settings.has_precision && !settings.from);
    ck_assert(settings.max_rows == 8 && settings.max_delay_us == 5 && settings.version == 3 && settings.keep_disk == 0);
    ck_assert_str_eq(settings.live, "2024");
    ck_assert_str_eq(settings.placement.devices[0], "cuda:1");
    model_settings_free(&settings);
}
END_TEST

/* One message, in each way that the text format and the JSON mapping allow. */
static const char *const same_config[] = {
    "name: \"m\"\nmax_batch_size: 8\ninput [ { name: \"x\" data_type: TYPE_FP32 dims: [ 2, -1 ] } ]\n"
    "parameters { key: \"k\" value { string_value: \"ab\" } }\ndynamic_batching { }\n",
    "\xef\xbb\xbf# note\r\nname:'m';max_batch_size:0x8,input:<name:'\\x78' data_type:11 dims:2 dims:-1>\r\n"
    "parameters:[{value:{string_value:'a' \"\\142\"},key:'k'},] dynamic_batching:{} # end",
    "{\"name\":\"m\",\"maxBatchSize\":\"8\",\"input\":[{\"name\":\"x\",\"data_type\":\"TYPE_FP32\",\"dims\":[\"2\",-1]}"
    "],"
    "\"parameters\":{\"k\":{\"string_value\":\"ab\"}},\"dynamic_batching\":{},\"optimization\":null}",
};

START_TEST(config_pbtxt_is_read_however_it_is_spelt) {
    struct model_settings settings;
    struct error err;
    bool is_json = same_config[_i][0] == '{';
    write_file("config.pbtxt", is_json ? "broken" : same_config[_i]);
    ck_assert_ok(model_settings_read(folder, "m", is_json ? same_config[_i] : NULL, &settings, &err));
    remove_file();
    char *read = json_dumps(settings.triton->message, JSON_COMPACT | JSON_SORT_KEYS);
    ck_assert_str_eq(
        read, "{\"dynamic_batching\":{},\"input\":[{\"data_type\":\"TYPE_FP32\",\"dims\":[2,-1],\"name\":\"x\"}],"
              "\"max_batch_size\":8,\"name\":\"m\",\"parameters\":{\"k\":{\"string_value\":\"ab\"}}}");
    ck_assert(settings.max_rows == 8 && settings.version_policy == VERSIONS_LATEST && settings.latest_versions == 1);
    free(read);
    model_settings_free(&settings);
}
END_TEST

static const struct {
    const char *name, *text, *cause;
} bad_files[] = {
    {"model.yaml", "live: a\nprecison: fp32\n", "line 2: unknown key 'precison'; the nearest is 'precision'"},
    {"model.yaml", "batching:\n  maxrows: 3\n",
     "line 2: unknown key 'batching.maxrows'; the nearest is 'batching.max_rows'"},
    {"model.yaml", "max_rows: 3\n", "the nearest is 'batching.max_rows'"},
    {"model.yaml", "batching: {max_rows: 0}\n", "batching.max_rows: expected a whole number from 1"},
    {"model.yaml", "batching:\n\tmax_rows: 1\n", "not tabs"},
    {"model.yaml", "live: a\nlive: b\n", "line 2: 'live' is given twice"},
    {"model.yaml", "live: a\n---\nlive: b\n", "one YAML document"},
    {"model.yaml", "live:a\n", "a space after each colon"},
    {"model.yaml", "live: [[[[\n", "one plain value"},
    {"model.yaml", "placement: {view: sharded}\n", "consistent"},
    {"model.yaml", "jobs:\n  a: {file: b}\n  c: {output: d}\n",
     "line 3: jobs: c: unknown key 'output'; the nearest is 'outputs'"},
    {"model.yaml", "jobs:\n  a: {file: b}\n  a: {file: c}\n", "line 3: jobs: 'a' is given twice"},
    {"model.yaml", "jobs:\n  a:\n", "'a' needs a file, inputs or outputs"},
    {"model.yaml", "version_labels: {stable: new}\n", "'stable' must name a version"},
    {"model.yml", "live: a\n", "must be named model.yaml"},
    {"config.pbtxt", "\nmax_batch: 8\n", "line 2: ModelConfig has no field 'max_batch'"},
    {"config.pbtxt", "input { name: \"x\"\n", "the file ends"},
    {"config.pbtxt", "name: \"m\nbackend: \"x\"", "line 1: expected a string with a closing quote"},
    {"config.pbtxt", "input { data_type: FP32 }", "'data_type' takes a name such as TYPE_"},
    {"config.pbtxt", "max_batch_size: 4294967296", "an integer in its range"},
    {"config.pbtxt", "max_batch_size: 1 max_batch_size: 2", "given twice"},
    {"config.pbtxt", "version_policy { all {} latest {} }", "cannot both be given"},
    {"config.pbtxt", "name: \"other\"", "the folder is 'm'"},
    {"config.pbtxt", "backend: \"python\"", "backend 'python' is not supported"},
    {"config.pbtxt", "sequence_batching {}", "'sequence_batching' is not supported"},
    {"config.pbtxt", "default_model_filename: \"a/../../b\"", "leaves the model's folder"},
    {"config.pbtxt", "input { name: 'x' data_type: TYPE_FP32 dims: 4 reshape { shape: 5 } }", "differ in size"},
};

START_TEST(bad_model_files_are_explained) {
    struct model_settings settings;
    struct error err;
    write_file(bad_files[_i].name, bad_files[_i].text);
    bool ok = model_settings_read(folder, "m", NULL, &settings, &err);
    remove_file();
    ck_assert(!ok);
    ck_assert_msg(strstr(err.message, path) && strstr(err.message, bad_files[_i].cause), "%s", err.message);
    model_settings_free(&settings);
}
END_TEST

TEST_CASE(settings) {
    tcase_add_test(tests, a_flag_beats_the_environment_which_beats_the_file);
    tcase_add_test(tests, tritons_command_line_is_understood);
    tcase_add_loop_test(tests, bad_flags_are_explained, 0, COUNT(bad_flags));
    tcase_add_test(tests, the_example_file_holds_only_known_keys);
    tcase_add_test(tests, model_yaml_is_read_as_saved_on_windows);
    tcase_add_loop_test(tests, config_pbtxt_is_read_however_it_is_spelt, 0, COUNT(same_config));
    tcase_add_loop_test(tests, bad_model_files_are_explained, 0, COUNT(bad_files));
}
