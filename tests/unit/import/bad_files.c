#include "tests/unit/import/files.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static struct bytes ports(void) { return JOIN(input("x", ONNX_FLOAT, "batch 200"), output("y")); }

static struct bytes with_weight(const char *dims, struct bytes data) {
    return MODEL(node("Add", "x w", "y", NOTHING), initializer("w", ONNX_FLOAT, dims, data), ports());
}

START_TEST(other_formats_are_named) {
    expect_refusal(NOTHING, ERR_INVALID, "model.onnx is empty");
    expect_refusal(BYTES("version https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\n"), ERR_INVALID, "Git LFS");
    expect_refusal(BYTES("PK\3\4\0\0\0\0"), ERR_UNSUPPORTED, "TorchScript");
    expect_refusal(BYTES("\x80\2}q\0"), ERR_UNSUPPORTED, "pickle");
    expect_refusal(BYTES("\x08\1\x12\2\x0a\0"), ERR_UNSUPPORTED,
                   "TensorFlow SavedModel: convert it to ONNX with tf2onnx");
    expect_refusal(BYTES("\2\0\0\0\0\0\0\0{}"), ERR_UNSUPPORTED, "safetensors");
    expect_refusal(BYTES("<!doctype html>"), ERR_UNSUPPORTED, "web page");
    expect_refusal(BYTES("not a model at all"), ERR_INVALID, "not an ONNX model");
}
END_TEST

START_TEST(every_prefix_is_called_truncated) {
    struct bytes whole = with_weight("200", counting(9, 200));
    for (size_t size = 1; size < whole.size; size++)
        expect_refusal((struct bytes){whole.data, size}, ERR_INVALID, "truncated");
}
END_TEST

START_TEST(tensors_must_agree_with_their_shapes) {
    expect_refusal(with_weight("200", counting(9, 199)), ERR_INVALID,
                   "tensor 'w': FP32 [200] needs 800 bytes, but it has 796");
    expect_refusal(with_weight("200", counting(4, 3)), ERR_INVALID, "needs 800 bytes, but it has 12");
    expect_refusal(with_weight("200", NOTHING), ERR_INVALID, "needs 800 bytes, but it has 0");
    expect_refusal(with_weight("200", JOIN(counting(9, 200), counting(4, 200))), ERR_INVALID, "stored twice");
    expect_refusal(with_weight("-200", counting(9, 200)), ERR_INVALID, "tensor 'w'");
    /* The reader's own fields mean nothing in a file. */
    struct bytes forged = MESSAGE(1000, number(1, 9), number(2, 0), number(3, 800));
    expect_refusal(with_weight("200", forged), ERR_INVALID, "needs 800 bytes, but it has 0");
}
END_TEST

START_TEST(external_data_is_checked) {
    const char *data = save("data", counting(0, 200));
    save("pointer", BYTES("version https://git-lfs.github.com/spec/v1\n"));
    ck_assert(!mkfifo(in_folder("pipe"), 0600) && !mkdir(in_folder("sub"), 0700));
    expect_refusal(with_weight("200", external("absent", "0")), ERR_INVALID, "its external data, 'absent', is missing");
    expect_refusal(with_weight("200", external("data", "4")), ERR_INVALID, "its external data is truncated");
    expect_refusal(with_weight("200", external("data", "18446744073709551615")), ERR_INVALID, "truncated");
    expect_refusal(with_weight("200", external("data", "-4")), ERR_INVALID, "not a count of bytes");
    expect_refusal(with_weight("200", external("pointer", "0")), ERR_INVALID, "Git LFS");
    expect_refusal(with_weight("200", external("pipe", "0")), ERR_INVALID, "not a regular file");
    expect_refusal(with_weight("200", external(data, "0")), ERR_INVALID, "outside the model's folder");
    expect_refusal(with_weight("200", external("sub/../data", "0")), ERR_INVALID, "outside the model's folder");
}
END_TEST

START_TEST(graphs_must_make_sense) {
    expect_refusal(MODEL(node("Add", "x z", "y", NOTHING), node("Relu", "y", "z", NOTHING), ports()), ERR_INVALID,
                   "the graph has a cycle");
    expect_refusal(MODEL(node("Relu", "z", "y", NOTHING), ports()), ERR_INVALID, "node 'y': nothing defines 'z'");
    expect_refusal(MODEL(node("Relu", "x", "y", NOTHING), node("Abs", "x", "y", NOTHING), ports()), ERR_INVALID,
                   "'y' is defined twice");
    expect_refusal(MODEL(node("Add", "x", "y", NOTHING), ports()), ERR_INVALID, "Add lacks its input 1");
    expect_refusal(with_weight("300", counting(9, 300)), ERR_INVALID, "300 does not broadcast to 200");
    struct bytes as_integers = MESSAGE(12, text(1, "x"), nested(2, nested(1, number(1, ONNX_INT64))));
    expect_refusal(MODEL(input("x", ONNX_FLOAT, "2"), as_integers), ERR_INVALID,
                   "declared INT64, but is computed as FP32");
    struct bytes text_for_number = MESSAGE(5, text(1, "axis"), text(4, "1"), number(20, 3));
    expect_refusal(MODEL(node("Softmax", "x", "y", text_for_number), ports()), ERR_INVALID,
                   "'axis' has the wrong type");
}
END_TEST

START_TEST(what_is_unsupported_is_named) {
    expect_refusal(MODEL(node("Det", "x", "a", NOTHING), node("Det", "a", "b", NOTHING),
                         node("Frob", "b", "y", text(7, "com.example")), ports()),
                   ERR_UNSUPPORTED, "unsupported ops: Det, com.example.Frob");
    expect_refusal(MODEL(node("Relu", "x", "y", MESSAGE(5, text(1, "tilt"), number(3, 1))), ports()), ERR_UNSUPPORTED,
                   "attribute 'tilt' of Relu");
    expect_refusal(MODEL(node("Reshape", "x s", "y", NOTHING), input("s", ONNX_INT64, "rank"), ports()),
                   ERR_UNSUPPORTED, "Reshape is supported only where its input 'shape' has a fixed length");
    expect_refusal(MODEL(input("y", ONNX_STRING, "1"), output("y")), ERR_UNSUPPORTED, "input 'y': string tensors");
}
END_TEST

START_TEST(a_oneflow_op_with_no_name_or_type_is_unsupported) {
    const char *path =
        save("saved_model.prototxt", BYTES("graphs { key: 'job' value { op_list {} "
                                           "op_list { name: 'y' return_conf { in: '/out' out: 'out' } } } }"));
    struct model_file *file;
    struct graph *graph;
    struct error err;
    ck_assert_msg(model_file_open(path, NULL, &file, &err), "%s", err.message);
    ck_assert(!model_file_build(file, NULL, &graph, &err));
    ck_assert_str_eq(err.message, "unsupported ops: (unnamed)");
    model_file_close(file);
}
END_TEST

static struct bytes function(const char *name, const char *callee) {
    struct bytes local = text(7, "local");
    return MESSAGE(25, text(1, name), text(4, "p"), text(5, "q"), text(10, "local"),
                   MESSAGE(7, text(1, "p"), text(2, "r"), text(4, callee), local),
                   MESSAGE(7, text(1, "r"), text(2, "q"), text(4, callee), local));
}

START_TEST(small_files_cannot_make_endless_work) {
    struct bytes caller = MODEL(node("f0", "x", "y", text(7, "local")), ports());
    expect_refusal(JOIN(caller, function("f0", "f0")), ERR_TOO_LARGE, "recursive");

    struct bytes doubling = MESSAGE(25, text(1, "f40"), text(4, "p"), text(5, "p"), text(10, "local"));
    for (int i = 0; i < 40; i++) {
        char name[8], callee[8];
        snprintf(name, sizeof name, "f%d", i);
        snprintf(callee, sizeof callee, "f%d", i + 1);
        doubling = JOIN(doubling, function(name, callee));
    }
    expect_refusal(JOIN(caller, doubling), ERR_TOO_LARGE, "the model is too large");

    struct bytes deep = NOTHING;
    for (int i = 0; i < 200; i++) deep = node("If", "x", "y", nested(5, nested(6, deep)));
    expect_refusal(model(deep), ERR_TOO_LARGE, "nests too deeply");
}
END_TEST

/* Under the sanitizers this is a small fuzzer. */
START_TEST(damaged_bytes_give_a_graph_or_an_error) {
    struct bytes axis = MESSAGE(5, text(1, "axis"), number(3, 1), number(20, 2));
    struct bytes whole =
        MODEL(node("Reshape", "x s", "a", NOTHING), node("MatMul", "a w", "b", NOTHING),
              node("Concat", "b b", "y", axis), initializer("s", ONNX_INT64, "2", JOIN(number(7, -1), number(7, 2))),
              initializer("w", ONNX_FLOAT, "2 2", counting(4, 4)), ports());
    char *damaged = malloc(whole.size);
    ck_assert_ptr_nonnull(damaged);
    unsigned seed = 1;
    int loaded = 0, rounds = 4000;
    for (int round = 0; round < rounds; round++) {
        memcpy(damaged, whole.data, whole.size);
        for (int i = 0; i <= round % 3; i++)
            damaged[(size_t)rand_r(&seed) % whole.size] ^= (char)(1 << rand_r(&seed) % 8);
        struct model_file *file;
        struct graph *graph;
        struct error err = {0};
        if (import((struct bytes){damaged, whole.size}, &file, &graph, &err)) {
            loaded++;
            graph_destroy(graph);
            model_file_close(file);
        } else {
            ck_assert_msg(err.code != ERR_NONE && err.code != ERR_INTERNAL && err.message[0], "%s", err.message);
        }
    }
    free(damaged);
    ck_assert(loaded > 0 && loaded < rounds / 2);
}
END_TEST

TEST_CASE(bad_files) {
    add_folder_fixture(tests);
    tcase_add_test(tests, other_formats_are_named);
    tcase_add_test(tests, every_prefix_is_called_truncated);
    tcase_add_test(tests, tensors_must_agree_with_their_shapes);
    tcase_add_test(tests, external_data_is_checked);
    tcase_add_test(tests, graphs_must_make_sense);
    tcase_add_test(tests, what_is_unsupported_is_named);
    tcase_add_test(tests, a_oneflow_op_with_no_name_or_type_is_unsupported);
    tcase_add_test(tests, small_files_cannot_make_endless_work);
    tcase_add_test(tests, damaged_bytes_give_a_graph_or_an_error);
}
