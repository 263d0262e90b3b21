#include "server/codec/v2_tensor.h"
#include "tests/unit/support/suite.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* From a block with no more padding than the reader is promised, so that a sanitizer sees any read past it. */
static bool read_text(const char *text, size_t size, struct tensor *out, struct error *err) {
    char *padded = calloc(size + TEXT_PADDING, 1);
    bool ok = v2_tensor_read(memcpy(padded, text, size), size, out, err);
    free(padded);
    return ok;
}

static void assert_round_trip(const struct tensor *tensor) {
    struct buffer text = {0};
    struct tensor read;
    struct error err;
    v2_tensor_write(&text, "x", tensor);
    ck_assert_uint_le(text.size, tensor_json_size(tensor, false) + 128);
    ck_assert_ok(read_text(text.data, text.size, &read, &err));
    ck_assert(read.dtype == tensor->dtype && shape_equal(&read.shape, &tensor->shape));
    size_t size = dtype_size(tensor->dtype);
    for (int64_t i = 0; i < shape_elements(&tensor->shape); i++) {
        bool both_nan =
            isnan(dtype_real_at(read.dtype, read.data, i)) && isnan(dtype_real_at(read.dtype, tensor->data, i));
        if (!both_nan && memcmp((char *)read.data + i * size, (char *)tensor->data + i * size, size) != 0)
            ck_abort_msg("%s %.17g came back as %.17g", dtype_name(read.dtype),
                         dtype_real_at(read.dtype, tensor->data, i), dtype_real_at(read.dtype, read.data, i));
    }
    tensor_free(&read);
    free(text.data);
}

START_TEST(random_bits_of_every_type_survive) {
    struct tensor tensor;
    struct error err;
    uint64_t random = (uint64_t)_i;
    ck_assert_ok(tensor_allocate(&tensor, _i, &SHAPE(4, 1 << 16), &err));
    size_t size = dtype_size(tensor.dtype);
    for (uint64_t i = 0; i < (uint64_t)shape_elements(&tensor.shape); i++) {
        uint64_t bits = size <= 2 ? i : next_random(&random); /* Narrow types go through all their values. */
        if (!dtype_is_real(tensor.dtype) && size > 2) bits = (uint64_t)((int64_t)bits >> i % 64);
        if (tensor.dtype == DTYPE_BOOL) bits &= 1;
        memcpy((char *)tensor.data + i * size, &bits, size);
    }
    assert_round_trip(&tensor);
    tensor_free(&tensor);
}
END_TEST

static float read_one_float(const char *text) {
    char padded[256] = "";
    float values[2];
    size_t count;
    snprintf(padded, sizeof padded - TEXT_PADDING, "%s,0]", text);
    const char *at = padded;
    if (numbers_read(&at, DTYPE_F32, values, 2, &count) != NUMBER_OK || count != 2)
        ck_abort_msg("%s was refused", text);
    return values[0];
}

/* Decimals on and just beside the midpoint of two floats are where a quick reader goes wrong. */
START_TEST(floats_round_as_the_c_library_does) {
    uint64_t random = 1;
    for (int i = 0; i < 400000; i++) {
        float low = ldexpf(1 + (float)(next_random(&random) >> 41) / (1 << 23), (int)(next_random(&random) % 64) - 36);
        double value = i % 3 ? ((double)low + nextafterf(low, INFINITY)) / 2 : low;
        char text[128];
        snprintf(text, sizeof text, "%.*f", (int)(next_random(&random) % 34), i % 2 ? value : -value);
        float actual = read_one_float(text), expected = strtof(text, NULL);
        if (actual != expected || signbit(actual) != signbit(expected))
            ck_abort_msg("%s: %a, not %a", text, actual, expected);
    }
}
END_TEST

static const struct {
    float value;
    const char *text;
} spellings[] = {
    {1, "1.0"},       {-0.0F, "-0.0"},         {0.96F, "0.96"},          {555557.5F, "555557.5"},
    {9e-7F, "9e-7"},  {1e10F, "1e10"},         {1e-5F, "0.00001"},       {16777216, "16777216.0"},
    {1200, "1200.0"}, {-1.5e-20F, "-1.5e-20"}, {1e-45F, "1e-45"},        {3.4028235e38F, "3.4028235e38"},
    {NAN, "NaN"},     {INFINITY, "Infinity"},  {-INFINITY, "-Infinity"}, {7.038531e-26F, "7.0385307e-26"},
};

START_TEST(floats_are_written_short_and_survive_a_double) {
    char text[NUMBER_TEXT_ROOM];
    numbers_write(text, DTYPE_F32, &spellings[_i].value, 1)[-1] = '\0';
    ck_assert_str_eq(text, spellings[_i].text);
    ck_assert(isnan(spellings[_i].value) || (float)strtod(text, NULL) == spellings[_i].value);
}
END_TEST

static const char *const same_tensor[] = {
    "{\"datatype\":\"FP32\",\"shape\":[2,2],\"data\":[1,2.5,-3,4],\"parameters\":null}",
    "{\"data\":[[1,2.5],[-3,4]],\"shape\":[2,2],\"name\":\"\\u00e9\\\"\",\"datatype\":\"FP32\"}",
    "\xef\xbb\xbf {\r\n\t\"shape\" : [ 2 , 2 ] , \"data\" : [ [ 1.0 , 25e-1 ] ,\r\n[ -3 , 0.4E+1 ] ] "
    ",\"datatype\":\"FP32\" }\n",
    "{\"parameters\":{\"data\":[\"]\"]},\"d\\u0061ta\":[1,2.50,-3.000000000000000000000000000000000,4],\"datatype\":"
    "\"FP32\","
    "\"shape\":[2,2]}",
};

START_TEST(spelling_does_not_matter) {
    struct tensor read;
    struct error err;
    ck_assert_ok(read_text(same_tensor[_i], strlen(same_tensor[_i]), &read, &err));
    ck_assert(shape_equal(&read.shape, &SHAPE(2, 2)));
    ck_assert_mem_eq(read.data, ((float[]){1, 2.5F, -3, 4}), 4 * sizeof(float));
    tensor_free(&read);
}
END_TEST

static const struct {
    const char *datatype, *shape, *data, *cause;
} refusals[] = {
    {"FP32", "[2]", "[1]", "needs 2 elements, but the data has 1"},
    {"FP32", "[2]", "[1,2,3]", "more than 2 elements"},
    {"FP32", "[2]", "[1,2,]", "expected an element"},
    {"FP32", "[2]", "[1 2]", "expected ',' or ']'"},
    {"FP32", "[2]", "[01,2]", "found 01"},
    {"FP32", "[2]", "[1.,2]", "found 1."},
    {"FP32", "[2]", "[.5,2]", "found .5"},
    {"FP32", "[2]", "[-,2]", "found -"},
    {"FP32", "[2]", "[1.2.3,2]", "found .3"},
    {"FP32", "[2]", "[1-2,2]", "found -2"},
    {"FP32", "[2]", "[,2]", "expected a number"},
    {"FP32", "[2]", "[null,2]", "found null"},
    {"FP32", "[2]", "[\"1\",2]", "found \"1\""},
    {"FP32", "[2]", "[1e39,2]", "in the range of FP32"},
    {"FP16", "[1]", "[70000]", "in the range of FP16"},
    {"INT8", "[1]", "[128]", "in the range of INT8"},
    {"UINT8", "[1]", "[-1]", "in the range of UINT8"},
    {"INT64", "[1]", "[-9223372036854775809]", "in the range of INT64"},
    {"UINT64", "[1]", "[18446744073709551616]", "in the range of UINT64"},
    {"INT32", "[1]", "[1.5]", "expected an integer"},
    {"BOOL", "[1]", "[1]", "true or false"},
    {"FP32", "[2,2]", "[[1],[2,3,4]]", "ragged"},
    {"FP32", "[2,2]", "[1,2,[3,4]]", "found [3"},
    {"FP32", "[2,2]", "[[1,2],3,4]", "expected an array"},
    {"FP32", "[1]", "[[[[[[[[[1]]]]]]]]]", "nested more than 8 deep"},
    {"FP32", "[-1]", "[1]", "[-1]"},
    {"FP32", "[1.0]", "[1]", "integer in the shape"},
    {"FP32", "[1,1,1,1,1,1,1,1,1]", "[1]", "more than 8 dimensions"},
    {"FP32", "[1000000000000]", "[1]", "needs 1000000000000 elements"},
    {"BYTES", "[1]", "[\"a\"]", "the datatype cannot be BYTES"},
};

START_TEST(bad_tensors_are_explained) {
    char text[256];
    struct tensor read;
    struct error err;
    snprintf(text, sizeof text, "{\"datatype\":\"%s\",\"shape\":%s,\"data\":%s}", refusals[_i].datatype,
             refusals[_i].shape, refusals[_i].data);
    ck_assert(!read_text(text, strlen(text), &read, &err));
    ck_assert_msg(strstr(err.message, refusals[_i].cause), "%s", err.message);
}
END_TEST

/* Whatever the reader accepts, jansson must accept too, and with the same numbers. */
START_TEST(damaged_text_is_refused_or_read_as_jansson_does) {
    static const char alphabet[] = "0123456789.,-+eE[]{}\":\\ \n\0x";
    uint64_t random = 2;
    int accepted = 0;
    for (int round = 0; round < 100000; round++) {
        char text[256];
        size_t size = (size_t)snprintf(text, sizeof text, "%s", same_tensor[round % 2]);
        for (uint64_t edits = 1 + next_random(&random) % 2; edits--;)
            text[next_random(&random) % size] = alphabet[next_random(&random) % (sizeof alphabet - 1)];
        if (round % 16 == 0) size = next_random(&random) % size;
        struct tensor read;
        struct error err;
        if (!read_text(text, size, &read, &err)) continue;
        json_t *document = json_loadb(text, size, 0, NULL), *data = json_object_get(document, "data");
        if (!data) ck_abort_msg("accepted %.*s", (int)size, text);
        for (size_t i = 0; i < 4; i++) {
            json_t *element = round % 2 ? json_array_get(json_array_get(data, i / 2), i % 2) : json_array_get(data, i);
            if (element && (float)json_number_value(element) != (float)dtype_real_at(read.dtype, read.data, (int64_t)i))
                ck_abort_msg("misread %s", text);
        }
        accepted++;
        json_decref(document);
        tensor_free(&read);
    }
    ck_assert_int_gt(accepted, 500);
}
END_TEST

START_TEST(nesting_follows_the_shape) {
    static const struct {
        struct shape shape;
        const char *text;
    } cases[] = {{{0}, "1"}, {{1, {0}}, "[]"}, {{2, {2, 0}}, "[[],[]]"}, {{3, {2, 1, 2}}, "[[[1,2]],[[3,4]]]"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct buffer text = {0};
        tensor_json_write(&text, &(struct tensor){DTYPE_I32, cases[i].shape, (int32_t[]){1, 2, 3, 4}});
        buffer_add(&text, "", 1);
        ck_assert_str_eq(text.data, cases[i].text);
        free(text.data);
    }
}
END_TEST

START_TEST(any_bytes_become_a_json_string) {
    struct buffer text = {0};
    buffer_add_quoted(&text, "a\"\\\n\xc3\xa9\xff\xed\xa0\x80\xe2\x82");
    buffer_add(&text, "", 1);
    ck_assert_str_eq(text.data, "\"a\\\"\\\\\\u000a\xc3\xa9\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\"");
    free(text.data);
}
END_TEST

TEST_CASE(codec) {
    tcase_add_loop_test(tests, random_bits_of_every_type_survive, 0, DTYPE_COUNT);
    tcase_add_test(tests, floats_round_as_the_c_library_does);
    tcase_add_loop_test(tests, floats_are_written_short_and_survive_a_double, 0, COUNT(spellings));
    tcase_add_loop_test(tests, spelling_does_not_matter, 0, COUNT(same_tensor));
    tcase_add_loop_test(tests, bad_tensors_are_explained, 0, COUNT(refusals));
    tcase_add_test(tests, damaged_text_is_refused_or_read_as_jansson_does);
    tcase_add_test(tests, nesting_follows_the_shape);
    tcase_add_test(tests, any_bytes_become_a_json_string);
}
