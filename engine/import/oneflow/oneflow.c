/* OneFlow's three formats: opens each as one kind of tree, and lists its ops and its jobs. */
#include "engine/import/oneflow/step.h"
#include "proto/message.h"
#include "proto/oneflow.pb-c.h"
#include <stdlib.h>
#include <string.h>

static struct flow_op describe_op(json_t *message) {
    struct flow_op op = {text_field(message, "name", ""), "", .stored = -1};
    const char *key;
    json_t *member;
    json_object_foreach (message, key, member)
        if (json_is_object(member)) op.type = key, op.inputs = op.outputs = op.attributes = member;
    if ((member = field(message, "user_conf")))
        op = (struct flow_op){op.name,
                              text_field(member, "op_type_name", ""),
                              true,
                              field(member, "input"),
                              field(member, "output"),
                              field(member, "attr"),
                              .stored = -1};
    op.row = flow_operator_named(op.type, op.is_user);
    return op;
}

static bool list_ops(struct model_file *file, struct flow_graph *graph, const json_t *ops, struct error *err) {
    graph->ops = POOL_NEW(&file->pool, struct flow_op, json_array_size(ops) + 1);
    if (!graph->ops) return error_no_memory(err);
    for (size_t i = 0; i < json_array_size(ops); i++) {
        struct flow_op *op = &graph->ops[graph->op_count++];
        *op = describe_op(json_array_get(ops, i));
        struct digest key = digest_of_text(op->name);
        if (digest_table_find(&graph->by_name, key))
            return error_set(err, ERR_INVALID, "graph '%s' has two ops named '%s'", graph->name, op->name);
        if (!digest_table_put(&graph->by_name, key, op)) return error_no_memory(err);
    }
    return true;
}

static int by_text(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

/* A map comes in no set order. This gives its keys sorted, but for the default, which goes first. */
static bool list_keys(struct pool *pool, json_t *map, const char *first, struct text_list *out, struct error *err) {
    const char *key;
    json_t *value;
    *out = (struct text_list){0};
    if (*first && !field(map, first))
        return error_set(err, ERR_INVALID, "its default, '%s', is not among its graphs or signatures", first);
    bool ok = !*first || POOL_APPEND(pool, out->items, out->count, first);
    int fixed = out->count;
    json_object_foreach (map, key, value)
        ok = ok && ((fixed && !strcmp(key, first)) || POOL_APPEND(pool, out->items, out->count, key));
    if (ok && out->count) qsort(out->items + fixed, (size_t)(out->count - fixed), sizeof *out->items, by_text);
    return ok || error_no_memory(err);
}

static bool add_job(struct model_file *file, struct flow_model *model, const char *name, struct flow_job job,
                    struct error *err) {
    int count = file->jobs.count;
    if (count == MOST_JOBS)
        return error_set(err, ERR_TOO_LARGE, "it has more than %d graphs and signatures", MOST_JOBS);
    return (name && POOL_APPEND(&file->pool, model->jobs, count, job) &&
            POOL_APPEND(&file->pool, file->jobs.items, file->jobs.count, name)) ||
           error_no_memory(err);
}

static bool is_shared_name(json_t *graphs, const char *name) {
    const char *key;
    json_t *graph;
    int uses = 0;
    json_object_foreach (graphs, key, graph)
        uses += !strcmp(key, name) + (field(field(graph, "signatures"), name) != NULL);
    return uses > 1 || !strcmp(name, DEFAULT_JOB);
}

/* As in OneFlow's own sessions, a graph's name stands for its default signature if it has any. */
static bool list_jobs(struct model_file *file, struct flow_model *model, const struct flow_graph *graph,
                      struct error *err) {
    json_t *graphs = field(model->tree, "graphs"), *message = field(graphs, graph->name),
           *signatures = field(message, "signatures");
    struct text_list names;
    if (!list_keys(&file->pool, signatures, text_field(message, "default_signature_name", ""), &names, err) ||
        !add_job(file, model, graph->name,
                 (struct flow_job){graph, names.count ? field(signatures, names.items[0]) : NULL}, err))
        return false;
    for (int i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (is_shared_name(graphs, name)) name = pool_format(&file->pool, "%s.%s", graph->name, name);
        if (!add_job(file, model, name, (struct flow_job){graph, field(signatures, names.items[i])}, err)) return false;
    }
    return true;
}

static bool list_graphs(struct model_file *file, struct flow_model *model, struct error *err) {
    json_t *graphs = field(model->tree, "graphs");
    struct text_list names;
    if (!list_keys(&file->pool, graphs, text_field(model->tree, "default_graph_name", ""), &names, err)) return false;
    if (!names.count) return error_set(err, ERR_INVALID, "it holds no graph");
    if (!(model->graphs = POOL_NEW(&file->pool, struct flow_graph, names.count))) return error_no_memory(err);
    for (int i = 0; i < names.count; i++) {
        struct flow_graph *graph = &model->graphs[model->graph_count++];
        graph->name = names.items[i];
        if (!list_ops(file, graph, field(field(graphs, graph->name), "op_list"), err) ||
            !list_jobs(file, model, graph, err))
            return false;
    }
    return true;
}

/* A SavedModel of one graph, with its variables beside it. */
static bool wrap_job(const json_t *job, json_t **out, struct error *err) {
    json_t *config = field(job, "job_conf"), *signature = field(config, "signature"),
           *ops = field(field(job, "net"), "op");
    if (!ops || !field(config, "job_name"))
        return error_set(err, ERR_UNSUPPORTED,
                         "it is no OneFlow job; if it is a TensorFlow graph, convert it to ONNX with tf2onnx");
    json_t *signatures = field(signature, "outputs") ? json_pack("{s:O}", "signature", signature) : json_object();
    *out = json_pack("{s:s,s:{s:{s:O,s:o}}}", "checkpoint_dir", "", "graphs", text_field(config, "job_name", ""),
                     "op_list", ops, "signatures", signatures);
    return *out || error_no_memory(err);
}

static bool parse(const struct model_file *file, const char *bytes, json_t **out, struct error *err) {
    const struct open_file *source = file->sources[0];
    const char *text = bytes + byte_order_mark_size(bytes);
    bool is_text = strcmp(strrchr(source->path, '.'), ".pb") != 0;
    if (is_text && strlen(bytes) != source->bytes)
        return error_set(err, ERR_INVALID, "it holds NUL bytes, as UTF-16 does: save it as UTF-8");
    if (file->format == &oneflow_saved_model_format)
        return is_text ? message_from_dump(&oneflow__saved_model__descriptor, text, out, err)
                       : message_from_wire(&oneflow__saved_model__descriptor, bytes, source->bytes, out, err);
    json_t *job;
    if (is_text ? !mlir_parse(text, &job, err)
                : !message_from_wire(&oneflow__job__descriptor, bytes, source->bytes, &job, err))
        return false;
    bool ok = wrap_job(job, out, err);
    json_decref(job);
    return ok;
}

static bool open_model(struct model_file *file, const struct seeding *seeding, struct error *err) {
    struct flow_model *model = POOL_NEW(&file->pool, struct flow_model, 1);
    if (!(file->structure = model)) return error_no_memory(err);
    model->is_lazy = file->format == &oneflow_saved_model_format;
    char *bytes;
    bool ok = file_read_whole(file->sources[0], MOST_GRAPH_BYTES, &bytes, err) &&
              ((parse(file, bytes, &model->tree, err) && list_graphs(file, model, err)) ||
               error_wrap(err, "%s", file->sources[0]->path));
    free(bytes);
    return ok && flow_list_variables(file, model, seeding, err);
}

static void close_model(struct model_file *file) {
    const struct flow_model *model = file->structure;
    if (!model) return;
    for (int i = 0; i < model->graph_count; i++) digest_table_free(&model->graphs[i].by_name);
    json_decref(model->tree);
}

/* The members of an object count in any order. */
static struct digest digest_tree(json_t *value) {
    struct digest digest = {json_typeof(value)};
    const char *key;
    size_t index;
    json_t *each;
    json_object_foreach (value, key, each) {
        struct digest member = digest_tree(each);
        digest_add_text(&member, key);
        digest = (struct digest){digest.low + member.low, digest.high + member.high};
    }
    json_array_foreach (value, index, each) {
        struct digest item = digest_tree(each);
        digest_add(&digest, &item, sizeof item);
    }
    if (json_is_string(value)) digest_add_text(&digest, json_string_value(value));
    if (json_is_integer(value)) digest_add_number(&digest, json_integer_value(value));
    /* A .prototxt rounds what a .pb holds. */
    if (json_is_real(value)) digest_add(&digest, &(float){(float)json_real_value(value)}, sizeof(float));
    return digest;
}

static struct digest digest_model(const struct model_file *file) {
    return digest_tree(((const struct flow_model *)file->structure)->tree);
}

const struct format oneflow_saved_model_format = {"oneflow_savedmodel", open_model, flow_build, digest_model,
                                                  close_model};
const struct format oneflow_job_format = {"oneflow_job", open_model, flow_build, digest_model, close_model};
const struct format oneflow_mlir_format = {"oneflow_mlir", open_model, flow_build, digest_model, close_model};
