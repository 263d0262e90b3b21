/* tests/unit/import/files.h: writes ONNX files, good and bad, straight in the wire format. */
#pragma once
#include "engine/import/import.h"
#include "tests/unit/support/suite.h"

/* Freed by the fixture. */
struct bytes {
    const char *data;
    size_t size;
};
#define BYTES(literal) ((struct bytes){literal, sizeof(literal) - 1})
#define JOIN(...) bytes_join((struct bytes[]){__VA_ARGS__}, COUNT(((struct bytes[]){__VA_ARGS__})))
#define MESSAGE(field, ...) nested(field, JOIN(__VA_ARGS__))

struct bytes bytes_join(const struct bytes parts[], size_t count);
struct bytes varint(uint64_t value);
struct bytes number(int field, int64_t value);
struct bytes nested(int field, struct bytes content);
struct bytes text(int field, const char *value);

enum { ONNX_FLOAT = 1, ONNX_INT8 = 3, ONNX_INT64 = 7, ONNX_STRING = 8, ONNX_FLOAT16 = 10 };
/* Fields of a graph. Lists have spaces between, and a dimension that is no number is a symbol. */
struct bytes node(const char *op, const char *inputs, const char *outputs, struct bytes more);
struct bytes input(const char *name, int type, const char *dims);
struct bytes output(const char *name);
struct bytes initializer(const char *name, int type, const char *dims, struct bytes data);
/* Fields of a tensor: `count` floats 0, 1, 2 and so on, in field 9 or 4, or bare for 0; and a place in another file. */
struct bytes counting(int field, int count);
struct bytes external(const char *location, const char *offset);
/* At opset 17. */
struct bytes model(struct bytes graph);
#define MODEL(...) model(JOIN(__VA_ARGS__))
#define NOTHING ((struct bytes){"", 0})

/* Each test gets an empty folder. */
void add_folder_fixture(TCase *tests);
const char *in_folder(const char *name);
const char *save(const char *name, struct bytes content);
/* Saves it as model.onnx, opens it and builds it. On success the caller frees both. */
bool import(struct bytes content, struct model_file **file, struct graph **graph, struct error *err);
/* Fails the test unless importing fails with `cause` in the message. */
void expect_refusal(struct bytes content, enum error_code code, const char *cause);
