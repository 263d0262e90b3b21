#include "server/api/images.h"
#include "server/api/members.h"
#include "server/api/v2.h"
#include "server/api/watch.h"
#include "server/codec/v2_tensor.h"
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LIST = 1024 };

struct v2_reading {
    struct invocation *invocation;
    struct v2_details *details;
    struct cursor cursor;
    struct v2_tensor *inputs;
    int input_count;
    bool has_inputs, is_list;
    json_t *parameters, *outputs;
    bool *is_asked_for;      /* by the output's position */
    struct http_body binary; /* what follows the JSON, and no input has taken yet */
};

static bool read_inputs(struct v2_reading *reading, struct error *err) {
    struct cursor *cursor = &reading->cursor;
    reading->has_inputs = true;
    for (cursor_enter(cursor, '['); cursor_next_item(cursor);) {
        struct v2_tensor input;
        if (!v2_tensor_parse(cursor, &input))
            return input.name ? error_wrap(err, "input '%.200s'", input.name)
                              : error_wrap(err, "inputs[%d]", reading->input_count);
        void *data = input.tensor.data;
        if (data && !invocation_keep(reading->invocation, data, tensor_bytes(&input.tensor), err)) return false;
        if (!input.name) return error_set(err, ERR_INVALID, "inputs[%d] has no 'name'", reading->input_count);
        if (!POOL_APPEND(cursor->pool, reading->inputs, reading->input_count, input)) return error_no_memory(err);
    }
    return !cursor->failed || error_wrap(err, "'inputs'");
}

static bool read_member(struct v2_reading *reading, const char *key, struct error *err) {
    struct cursor *cursor = &reading->cursor;
    if (strcmp(key, "inputs") == 0)
        return reading->has_inputs ? cursor_fail(cursor, "'inputs' is given twice") : read_inputs(reading, err);
    if (strcmp(key, "id") == 0 && cursor_peek(cursor) != 'n')
        return (reading->details->id = cursor_string(cursor)) || error_wrap(err, "'id'");
    json_t *value = cursor_value(cursor);
    json_t **slot = strcmp(key, "parameters") == 0 ? &reading->parameters
                    : strcmp(key, "outputs") == 0  ? &reading->outputs
                                                   : NULL;
    if (slot && *slot) cursor_fail(cursor, "'%s' is given twice", key);
    if (slot && !*slot && !json_is_null(value))
        *slot = value;
    else
        json_decref(value);
    return !cursor->failed;
}

static bool check_object(const json_t *parameters, struct error *err) {
    return !parameters || json_is_object(parameters) || json_is_null(parameters) ||
           error_set(err, ERR_INVALID, "'parameters' must be an object");
}

static bool read_parameters(struct v2_reading *reading, bool *binary, struct error *err) {
    struct invocation *invocation = reading->invocation;
    json_t *parameters = reading->parameters;
    if (!parameters) return true;
    const char *snapshot = NULL;
    bool finds_non_finite = false;
    if (!read_flag_member(parameters, "watch_non_finite", &finds_non_finite, err) ||
        (finds_non_finite && !watch_begin(invocation, err)))
        return false;
    if (finds_non_finite) invocation->watch->finds_non_finite = true;
    return check_object(parameters, err) && read_flag_member(parameters, "binary_data_output", binary, err) &&
           read_flag_member(parameters, "tensor_list", &reading->is_list, err) &&
           read_count_member(parameters, "priority", &invocation->priority, err) &&
           read_count_member(parameters, "timeout", &invocation->timeout_us, err) &&
           read_word_member(parameters, "snapshot", &snapshot, err) &&
           (!snapshot || invocation_choose_snapshot(invocation, snapshot, err));
}

/* With the admin token, a name that is no output's is a blob's. */
static bool find_output(struct invocation *invocation, struct wanted_output *wanted, struct error *err) {
    struct error refusal;
    if (signature_find(invocation->signature, SIDE_OUTPUT, wanted->name) < 0 && watch_begin(invocation, &refusal))
        return watch_add_blob(invocation, wanted->name, &wanted->position, err);
    return find_port(invocation->signature, invocation->config, SIDE_OUTPUT, wanted->name, &wanted->position, err);
}

static bool read_output(struct v2_reading *reading, const json_t *output, bool binary, struct error *err) {
    struct v2_details *details = reading->details;
    const char *name = json_string_value(json_object_get(output, "name"));
    const json_t *parameters = json_object_get(output, "parameters");
    struct wanted_output wanted = {.binary = binary};
    if (!name) return error_set(err, ERR_INVALID, "each of 'outputs' must be an object with a 'name'");
    if (!(wanted.name = pool_format(http_pool(reading->invocation->request), "%s", name))) return error_no_memory(err);
    if (!find_output(reading->invocation, &wanted, err)) return false;
    if (reading->is_asked_for[wanted.position])
        return error_set(err, ERR_INVALID, "output '%s' is asked for twice", name);
    reading->is_asked_for[wanted.position] = true;
    if (json_object_get(parameters, "shared_memory_region"))
        return error_set(err, ERR_UNSUPPORTED, "output '%s': shared memory is not supported", name);
    if (!check_object(parameters, err) || !read_flag_member(parameters, "binary_data", &wanted.binary, err) ||
        !read_count_member(parameters, "classification", (uint64_t *)&wanted.classes, err))
        return error_wrap(err, "output '%s'", name);
    details->outputs[details->output_count++] = wanted;
    return true;
}

static bool choose_outputs(struct v2_reading *reading, bool binary, struct error *err) {
    const struct signature *signature = reading->invocation->signature;
    struct v2_details *details = reading->details;
    struct pool *pool = http_pool(reading->invocation->request);
    size_t most = (size_t)signature->output_count + json_array_size(reading->outputs); /* with watched blobs */
    details->outputs = POOL_NEW(pool, struct wanted_output, most);
    reading->is_asked_for = POOL_NEW(pool, bool, most);
    if (!details->outputs || !reading->is_asked_for) return error_no_memory(err);
    if (reading->outputs && !json_is_array(reading->outputs))
        return error_set(err, ERR_INVALID, "'outputs' must be an array");
    size_t index;
    json_t *output;
    json_array_foreach (reading->outputs, index, output)
        if (!read_output(reading, output, binary, err)) return false;
    if (details->output_count) return true;
    for (int i = 0; i < signature->output_count; i++)
        if (triton_shows(reading->invocation->config, SIDE_OUTPUT, signature->outputs[i].name))
            details->outputs[details->output_count++] = (struct wanted_output){signature->outputs[i].name, i, binary};
    return true;
}

static bool pass_binary_data(struct v2_reading *reading, const char *name, size_t bytes, struct error *err) {
    if (bytes > reading->binary.size)
        return error_set(err, ERR_INVALID,
                         "input '%.200s' needs %zu bytes after the JSON, but %zu are left; " JSON_LENGTH_HEADER
                         " must give the JSON's length",
                         name, bytes, reading->binary.size);
    reading->binary = (struct http_body){reading->binary.data + bytes, reading->binary.size - bytes};
    return true;
}

/* Leaves the bytes where they are in the body, unless they are out of line there. */
static bool take_binary_data(struct v2_reading *reading, struct v2_tensor *input, struct error *err) {
    struct tensor *tensor = &input->tensor;
    size_t bytes = tensor_bytes(tensor);
    char *data = tensor->data = reading->binary.data;
    if (!pass_binary_data(reading, input->name, bytes, err)) return false;
    unsigned char bits = 0;
    for (size_t i = 0; tensor->dtype == DTYPE_BOOL && i < bytes; i++) bits |= (unsigned char)data[i];
    if (bits > 1) return error_set(err, ERR_INVALID, "input '%.200s': each BOOL must be the byte 0 or 1", input->name);
    if (!bytes || (uintptr_t)data % _Alignof(max_align_t) == 0) return true;
    tensor->data = malloc(bytes);
    if (!invocation_keep(reading->invocation, tensor->data, bytes, err)) return false;
    memcpy(tensor->data, data, bytes);
    return true;
}

/* Each element of BYTES is an encoded image. */
static bool take_images(struct v2_reading *reading, const struct v2_tensor *input, struct error *err) {
    struct invocation *invocation = reading->invocation;
    struct cursor strings = reading->cursor;
    struct span packed = {reading->binary.data, input->binary_size};
    int position, before = invocation->image_count;
    strings.at = input->strings;
    if (!find_port(invocation->signature, invocation->config, SIDE_INPUT, input->name, &position, err) ||
        !pass_binary_data(reading, input->name, packed.size, err))
        return false;
    if (!(input->strings ? images_add_json(invocation, position, &strings, err)
                         : images_add_packed(invocation, position, packed, err)))
        return error_wrap(err, "input '%s' is BYTES", input->name);
    return invocation->image_count - before == shape_elements(&input->tensor.shape) ||
           error_set(err, ERR_INVALID, "input '%s' has shape %s, but %d elements of BYTES", input->name,
                     shape_text(&input->tensor.shape).text, invocation->image_count - before);
}

static bool bind_input(struct v2_reading *reading, struct v2_tensor *input, struct error *err) {
    for (const struct v2_tensor *earlier = reading->inputs; input->is_bytes && earlier < input; earlier++)
        if (strcmp(earlier->name, input->name) == 0)
            return error_set(err, ERR_INVALID, "input '%.200s' is given twice", input->name);
    if (input->is_bytes && reading->is_list)
        return error_set(err, ERR_UNSUPPORTED, "input '%.200s': a tensor list cannot hold BYTES", input->name);
    if (input->is_bytes) return take_images(reading, input, err);
    return (input->tensor.data || take_binary_data(reading, input, err)) &&
           (reading->is_list || invocation_bind(reading->invocation, input->name, &input->tensor, err));
}

static bool count_items(struct v2_reading *reading, int counts[], int *length, struct error *err) {
    for (int i = 0, position; i < reading->input_count; i++) {
        const struct v2_tensor *input = &reading->inputs[i];
        if (!find_port(reading->invocation->signature, reading->invocation->config, SIDE_INPUT, input->name, &position,
                       err))
            return false;
        counts[position]++;
        *length = MAX(*length, counts[position]);
    }
    return *length <= LONGEST_LIST ||
           error_set(err, ERR_TOO_LARGE, "a tensor list has more than %d items", LONGEST_LIST);
}

/* Each item is a part. An input that is given once goes with every item, and any other is given once for each. */
static bool bind_lists(struct v2_reading *reading, struct error *err) {
    struct invocation *invocation = reading->invocation;
    const struct signature *signature = invocation->signature;
    int width = signature->input_count + signature->optional_count, length = 1;
    int *counts = POOL_NEW(reading->cursor.pool, int, width + 1),
        *bound = POOL_NEW(reading->cursor.pool, int, width + 1);
    if (!counts || !bound) return error_no_memory(err);
    if (!count_items(reading, counts, &length, err)) return false;
    struct tensor *items[length];
    for (int item = 0; item < length; item++) {
        if (item && !invocation_add_part(invocation, err)) return false;
        items[item] = invocation->inputs;
    }
    for (const struct v2_tensor *input = reading->inputs; input < reading->inputs + reading->input_count; input++) {
        int position = signature_find(signature, SIDE_INPUT, input->name);
        if (counts[position] != 1 && counts[position] != length)
            return error_set(err, ERR_INVALID, "input '%s' is given %d times, but the longest list has %d items",
                             input->name, counts[position], length);
        for (int copy = 0; copy < length / counts[position]; copy++) {
            invocation->inputs = items[bound[position]++];
            if (!invocation_bind(invocation, input->name, &input->tensor, err)) return false;
        }
    }
    return true;
}

static bool bind_inputs(struct v2_reading *reading, struct error *err) {
    for (int i = 0; i < reading->input_count; i++)
        if (!bind_input(reading, &reading->inputs[i], err)) return false;
    if (reading->binary.size)
        return error_set(err, ERR_INVALID, "%zu bytes after the JSON belong to no input", reading->binary.size);
    return !reading->is_list || bind_lists(reading, err);
}

static bool read_document(struct v2_reading *reading, struct error *err) {
    const char *key;
    for (cursor_enter(&reading->cursor, '{'); cursor_next_key(&reading->cursor, &key);)
        if (!read_member(reading, key, err)) return false;
    bool binary = false;
    return cursor_finish(&reading->cursor) &&
           (reading->has_inputs || error_set(err, ERR_INVALID, "the request has no 'inputs'")) &&
           read_parameters(reading, &binary, err) && bind_inputs(reading, err) && choose_outputs(reading, binary, err);
}

/* With no JSON, the body is one row of the only input, and its size settles the one free dimension. */
static bool read_raw(struct v2_reading *reading, struct error *err) {
    struct invocation *invocation = reading->invocation;
    if (invocation->signature->input_count != 1)
        return error_set(err, ERR_INVALID, "a body with no JSON needs a model with one input, but this has %d",
                         invocation->signature->input_count);
    struct port_info port = shown_port(invocation->config, SIDE_INPUT, invocation->signature->inputs);
    struct shape shape = port.shape;
    int free_count = 0, free_axis = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] < 0) shape.dim[free_axis = axis] = 1, free_count++;
    bool batch_is_one = free_count == 2 && port.shape.dim[0] < 0;
    if (free_count > 1 && !batch_is_one)
        return error_set(err, ERR_INVALID, "a body with no JSON cannot settle the free dimensions of input '%s' %s",
                         port.name, shape_text(&port.shape).text);
    struct v2_tensor input = {port.name, {port.dtype, shape}};
    size_t unit = tensor_bytes(&input.tensor), size = reading->binary.size;
    if (free_count && unit) input.tensor.shape.dim[free_axis] = (int64_t)(size / unit);
    if (tensor_bytes(&input.tensor) != size || !size)
        return error_set(err, ERR_INVALID, "a body of %zu bytes does not fit input '%s' (%s %s)", size, port.name,
                         dtype_name(port.dtype), shape_text(&port.shape).text);
    return take_binary_data(reading, &input, err) && invocation_bind(invocation, port.name, &input.tensor, err) &&
           choose_outputs(reading, true, err);
}

bool v2_read_request(struct invocation *invocation, struct error *err) {
    struct http_request *request = invocation->request;
    struct http_body body = http_body(request);
    const char *header = http_header(request, JSON_LENGTH_HEADER);
    size_t length = body.size;
    if (header && (!http_parse_size(header, &length) || length > body.size))
        return error_set(err, ERR_INVALID, JSON_LENGTH_HEADER " must be from 0 to the body's %zu bytes, not '%.40s'",
                         body.size, header);
    struct v2_reading reading = {invocation, POOL_NEW(http_pool(request), struct v2_details, 1),
                                 .binary = {body.data + length, body.size - length}};
    invocation->details = reading.details;
    if (!reading.details) return error_no_memory(err);
    if (header && !length) return read_raw(&reading, err);

    /* The reader needs zeros after the text, where the binary data begins. */
    if (length < body.size && !http_reserve(request, length, err)) return false;
    char *text = length < body.size ? pool_allocate(http_pool(request), length + TEXT_PADDING, 1) : body.data;
    if (!text) return error_no_memory(err);
    if (text != body.data) memcpy(text, body.data, length);
    reading.cursor = cursor_open(text, length, http_pool(request), err);
    bool ok = read_document(&reading, err);
    json_decref(reading.parameters);
    json_decref(reading.outputs);
    return ok;
}
