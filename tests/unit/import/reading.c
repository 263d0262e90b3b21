#include "tests/unit/import/files.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct model_file *file;
static struct graph *graph;
static struct error err;

static void release(void) {
    graph_destroy(graph);
    model_file_close(file);
}

static const struct stored *tensor(const char *name) {
    int count;
    const struct stored *all = model_file_tensors(file, &count);
    for (int i = 0; i < count; i++)
        if (!strcmp(all[i].name, name)) return &all[i];
    ck_abort_msg("no tensor is named '%s'", name);
    return NULL;
}

static double element(const char *name, int64_t index) {
    double value;
    ck_assert_ok(stored_read(tensor(name), index, 1, DTYPE_F64, &value, &err));
    return value;
}

static struct bytes constant(const char *name, int count) {
    return node("Constant", "", name,
                MESSAGE(5, text(1, "value"), MESSAGE(5, number(1, count), number(2, ONNX_FLOAT), counting(9, count))));
}

START_TEST(large_tensors_stay_in_their_files) {
    save("blob", counting(0, 310));
    ck_assert(!symlink("blob", in_folder("link")));
    ck_assert_ok(import(MODEL(constant("node", 300), node("Sum", "raw typed far node", "y", NOTHING),
                              initializer("raw", ONNX_FLOAT, "300", counting(9, 300)),
                              initializer("typed", ONNX_FLOAT, "300", counting(4, 300)),
                              initializer("far", ONNX_FLOAT, "300", external("link", "40")), output("y")),
                        &file, &graph, &err));
    const char *names[] = {"raw", "typed", "node", "far"};
    for (int i = 0; i < 4; i++) {
        ck_assert_ptr_null(tensor(names[i])->bytes);
        ck_assert_double_eq(element(names[i], 299), i == 3 ? 309 : 299);
    }
}
END_TEST

START_TEST(narrow_types_are_repacked_and_halves_widened) {
    ck_assert_ok(import(MODEL(node("Mul", "x half", "y", NOTHING), input("x", ONNX_FLOAT16, "2"), output("y"),
                              initializer("half", ONNX_FLOAT16, "2", JOIN(number(5, 0x3c00), number(5, 0xc100))),
                              initializer("byte", ONNX_INT8, "2", JOIN(number(5, 7), number(5, -3)))),
                        &file, &graph, &err));
    ck_assert_double_eq(element("half", 1), -2.5);
    ck_assert_double_eq(element("byte", 1), -3);
    ck_assert_int_eq(graph->stored[0]->dtype, DTYPE_F32);
    ck_assert_int_eq(graph->outputs[0].node->dtype, DTYPE_F16);
}
END_TEST

START_TEST(a_file_may_pass_four_gigabytes) {
    const uint64_t hole = UINT64_C(5) << 30;
    struct bytes fields =
        JOIN(number(1, (int64_t)hole / 4), number(2, ONNX_FLOAT), text(8, "vast"), varint(9 << 3 | 2), varint(hole));
    struct bytes vast = JOIN(varint(5 << 3 | 2), varint(fields.size + hole), fields);
    struct bytes rest = JOIN(initializer("after", ONNX_FLOAT, "300", counting(9, 300)), output("after"));
    struct bytes head = JOIN(number(1, 8), varint(7 << 3 | 2), varint(vast.size + hole + rest.size), vast);
    const char *path = save("model.onnx", head);
    int descriptor = open(path, O_WRONLY);
    ck_assert(pwrite(descriptor, rest.data, rest.size, (off_t)(head.size + hole)) == (ssize_t)rest.size &&
              !close(descriptor));
    ck_assert_ok(model_file_open(path, NULL, &file, &err) && model_file_build(file, NULL, &graph, &err));
    ck_assert_double_eq(element("vast", (int64_t)hole / 4 - 1), 0);
    ck_assert_double_eq(element("after", 299), 299);
}
END_TEST

START_TEST(only_the_exporters_own_tensors_are_unnamed) {
    ck_assert_ok(import(MODEL(constant("/x/Constant_output_0", 3), constant("table", 300), output("table"),
                              initializer("val_12", ONNX_FLOAT, "", counting(9, 1)),
                              initializer("val_13", ONNX_INT64, "1", number(7, 4)),
                              initializer("val_7", ONNX_FLOAT, "2 2", counting(9, 4)),
                              initializer("onnx::Conv_9", ONNX_FLOAT, "1", counting(9, 1)),
                              initializer("logit_scale", ONNX_FLOAT, "", counting(9, 1))),
                        &file, &graph, &err));
    ck_assert(tensor("/x/Constant_output_0")->unnamed && tensor("val_12")->unnamed && tensor("val_13")->unnamed);
    ck_assert(!tensor("table")->unnamed && !tensor("val_7")->unnamed);
    ck_assert(!tensor("onnx::Conv_9")->unnamed && !tensor("logit_scale")->unnamed);
}
END_TEST

START_TEST(only_named_dimensions_are_shared) {
    ck_assert_ok(
        import(MODEL(input("a", ONNX_FLOAT, "batch ? -1"), input("b", ONNX_FLOAT, "batch ? -1"),
                     input("w", ONNX_FLOAT, "2"), initializer("w", ONNX_FLOAT, "2", counting(9, 2)), output("a")),
               &file, &graph, &err));
    ck_assert_int_eq(graph->input_count, 2);
    ck_assert_int_eq(dims_symbol_count(graph->dims), 5);
    ck_assert_int_eq(graph->inputs[0].node->shape.dim[0], graph->inputs[1].node->shape.dim[0]);
}
END_TEST

START_TEST(a_long_chain_may_be_listed_backwards) {
    enum { LINKS = 20000 };
    static struct bytes links[LINKS];
    for (int i = 0; i < LINKS; i++) {
        char from[16], to[16];
        snprintf(from, sizeof from, "v%d", i + 1);
        snprintf(to, sizeof to, "v%d", i);
        links[i] = node("Sin", from, to, NOTHING);
    }
    ck_assert_ok(
        import(MODEL(bytes_join(links, LINKS), input("v20000", ONNX_FLOAT, "n"), output("v0")), &file, &graph, &err));
    ck_assert_int_eq(graph->node_count, LINKS + 1);
}
END_TEST

START_TEST(a_detached_file_builds_with_stand_ins) {
    int64_t rows[] = {-1, 4};
    save("data", (struct bytes){(char *)rows, sizeof rows});
    ck_assert_ok(import(MODEL(node("Reshape", "table shape", "y", NOTHING), output("y"),
                              initializer("table", ONNX_FLOAT, "300", counting(9, 300)),
                              initializer("shape", ONNX_INT64, "2", external("data", "0"))),
                        &file, &graph, &err));
    graph_destroy(graph);
    model_file_detach(file);
    float value;
    ck_assert(!stored_read(tensor("table"), 0, 1, DTYPE_F32, &value, &err));
    const struct stored grown = {"table", DTYPE_F32, SHAPE(400), .descriptor = -1};
    ck_assert_ok(model_file_build(file, (const struct stored *[]){&grown, NULL}, &graph, &err));
    ck_assert(shape_equal(&graph->outputs[0].node->shape, &SHAPE(100, 4)));
}
END_TEST

static struct digest digest_with(const char *op, int first) {
    ck_assert_ok(import(MODEL(node(op, "x w", "y", NOTHING), input("x", ONNX_INT64, "1"), output("y"),
                              initializer("w", ONNX_INT64, "1", number(7, first))),
                        &file, &graph, &err));
    return model_file_digest(file);
}

START_TEST(the_digest_covers_ops_but_not_tensors) {
    struct digest original = digest_with("Add", 1);
    release();
    ck_assert(digest_equal(original, digest_with("Add", 2)));
    release();
    ck_assert(!digest_equal(original, digest_with("Sub", 1)));
}
END_TEST

START_TEST(only_an_exporters_large_table_is_pinned) {
    int64_t counts[100];
    for (int i = 0; i < 100; i++) counts[i] = i;
    struct bytes data = nested(9, (struct bytes){(char *)counts, sizeof counts});
    ck_assert_ok(
        import(MODEL(node("Add", "arange_1 buckets", "y", NOTHING), output("y"),
                     initializer("arange_1", ONNX_INT64, "100", data), initializer("buckets", ONNX_INT64, "100", data)),
               &file, &graph, &err));
    ck_assert(graph->stored[0]->pinned && !graph->stored[1]->pinned);
}
END_TEST

TEST_CASE(reading) {
    add_folder_fixture(tests);
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_test(tests, large_tensors_stay_in_their_files);
    tcase_add_test(tests, narrow_types_are_repacked_and_halves_widened);
    tcase_add_test(tests, a_file_may_pass_four_gigabytes);
    tcase_add_test(tests, only_the_exporters_own_tensors_are_unnamed);
    tcase_add_test(tests, the_digest_covers_ops_but_not_tensors);
    tcase_add_test(tests, only_an_exporters_large_table_is_pinned);
    tcase_add_test(tests, only_named_dimensions_are_shared);
    tcase_add_test(tests, a_long_chain_may_be_listed_backwards);
    tcase_add_test(tests, a_detached_file_builds_with_stand_ins);
}
