#include "engine/stash/schema.h"
#include "engine/graph/effort.h"
#include <stdlib.h>
#include <string.h>

struct schema *schema_retain(struct schema *schema) {
    schema->references++;
    return schema;
}

void schema_release(struct schema *schema) {
    if (!schema || --schema->references > 0) return;
    for (int i = 0; schema->programs && i < schema->origin->job_count; i++) job_release(schema->programs[i].job);
    for (int i = 0; schema->jobs && i < schema->origin->job_count; i++)
        signature_free_index(&schema->jobs[i].signature);
    origin_release(schema->origin);
    pool_free(&schema->pool);
    free(schema);
}

/* Besides small tensors, importers follow the exporter's own tables of indices and masks by value. */
static bool may_be_pinned(const struct stored *own, const struct shape *shape) {
    return shape_elements(shape) <= SMALL_TENSOR ||
           (own->unnamed && own->bytes && !dtype_is_real(own->dtype) && shape_equal(&own->shape, shape));
}

/* Keeps the value of a tensor that may turn out to be pinned. */
static bool fill_entry(struct schema *schema, int tensor, const struct source *source, struct error *err) {
    struct entry *entry = &schema->entries[tensor];
    entry->stored = schema->origin->tensors[tensor];
    entry->stored.dtype = source->dtype;
    entry->stored.shape = source->shape;
    entry->stored.bytes = NULL;
    if (!may_be_pinned(&schema->origin->tensors[tensor], &source->shape)) return true;
    void *elements = pool_allocate(&schema->pool, 1, source_bytes(source) + 1);
    if (!elements) return error_no_memory(err);
    if (!source_read(source, elements, &entry->content, err)) return false;
    entry->stored.bytes = elements;
    return true;
}

static bool describe_program(struct schema *schema, int index, const struct binding *binding, struct error *err) {
    const struct origin *origin = schema->origin;
    struct program *program = &schema->programs[index];
    int first = origin->files[origin->jobs[index].file].first_tensor;
    const struct node *const *nodes = job_variables(program->job, &program->variable_count);
    program->weights = job_weights(program->job, &program->weight_count);
    program->tensors = POOL_NEW(&schema->pool, int, program->variable_count + 1);
    program->places = POOL_NEW(&schema->pool, struct place, program->variable_count + 1);
    program->makings = POOL_NEW(&schema->pool, enum making, program->weight_count + 1);
    if (!program->tensors || !program->places || !program->makings) return error_no_memory(err);
    for (int i = 0; i < binding->pinned_count; i++) {
        struct entry *entry = &schema->entries[first + binding->pinned[i]];
        if (!entry->stored.bytes)
            return error_set(err, ERR_INTERNAL, "tensor '%s' is pinned, but its value was not kept",
                             origin->names[first + binding->pinned[i]]);
        entry->role = MAX(entry->role, ROLE_PINNED);
        entry->pinned = true;
    }
    for (int i = 0; i < program->variable_count; i++) {
        int tensor = program->tensors[i] = first + binding->stored[i];
        struct entry *entry = &schema->entries[tensor];
        const char *name = origin->names[tensor];
        if (entry->stored.dtype != nodes[i]->dtype || !shape_equal(&entry->stored.shape, &nodes[i]->shape))
            return error_set(err, ERR_INTERNAL, "tensor '%s' differs from its variable in the job", name);
        if (entry->role == ROLE_VARIABLE) continue;
        entry->role = ROLE_VARIABLE;
        entry->program = index;
        entry->position = i;
        schema->tensors[schema->variable_count] = tensor;
        schema->ports[schema->variable_count++] = (struct port_info){name, nodes[i]->dtype, nodes[i]->shape};
    }
    job_places(program->job, program->makings, program->places);
    return true;
}

/* Preparing may pass over the variables many times, as merging a low-rank adapter does. */
static bool check_effort(const struct program *program, struct error *err) {
    enum { MOST_PASSES = 256 };
    struct pool pool = {0};
    struct effort_tally tally = {0};
    int count;
    const struct node *const *variables = job_variables(program->job, &count);
    double limit = MOST_EFFORT;
    for (int i = 0; i < count; i++) limit += MOST_PASSES * (double)shape_elements(&variables[i]->shape);
    bool ok = true;
    for (int i = 0; ok && i < program->weight_count && tally.total <= limit; i++)
        ok = effort_add(&tally, &pool, job_graph(program->job), program->weights[i].node) || error_no_memory(err);
    pool_free(&pool);
    if (!ok || !tally.largest || tally.total <= limit) return ok;
    return error_set(err, ERR_TOO_LARGE,
                     "what it computes from its weights and constants alone takes too much work: most of all node "
                     "'%s', of shape %s",
                     tally.largest->name, shape_text(&tally.largest->shape).text);
}

static struct port_info with_alias(const struct origin *origin, struct port_info port, const char *alias) {
    bool is_position =
        alias && (!strncmp(alias, "INPUT_", strlen("INPUT_")) || !strncmp(alias, "OUTPUT_", strlen("OUTPUT_")));
    port.alias = is_position && origin->options.positional_names ? port.name : alias;
    if (port.alias == port.name) port.name = alias;
    return port;
}

static bool describe_ports(struct schema *schema, struct job_info *info, const struct port_notes *notes,
                           struct error *err) {
    const struct signature *own = job_signature(info->job);
    struct port_info *inputs = POOL_NEW(&schema->pool, struct port_info, own->input_count + notes->count + 1);
    struct port_info *outputs = POOL_NEW(&schema->pool, struct port_info, own->output_count + 1);
    if (!inputs || !outputs) return error_no_memory(err);
    for (int i = 0; i < own->input_count; i++) inputs[i] = own->inputs[i];
    for (int i = 0; i < own->output_count; i++) outputs[i] = own->outputs[i];
    info->signature = (struct signature){own->input_count, own->output_count, inputs, outputs};
    for (const struct port_note *note = notes->items; note && note < notes->items + notes->count; note++) {
        struct port_info *ports = note->is_input ? inputs : outputs;
        if (note->unused)
            inputs[own->input_count + info->signature.optional_count++] =
                with_alias(schema->origin, (struct port_info){note->name, note->dtype, note->shape}, note->alias);
        for (int i = 0; note->alias && i < (note->is_input ? own->input_count : own->output_count); i++)
            if (!ports[i].alias && !strcmp(ports[i].name, note->name))
                ports[i] = with_alias(schema->origin, ports[i], note->alias);
    }
    return signature_index(&info->signature, err);
}

static bool compile_job(struct schema *schema, int index, struct error *err) {
    const struct origin *origin = schema->origin;
    const struct origin_job *job = &origin->jobs[index];
    const struct origin_file *file = &origin->files[job->file];
    struct job_info *info = &schema->jobs[index];
    struct port_notes notes = {&schema->pool};
    struct graph *graph;
    struct binding binding;
    info->name = job->name;
    if (!model_file_build_cut(file->file, &job->cut, schema->overrides + file->first_tensor, &notes, &graph, err)) {
        if (!job->may_be_refused || err->code != ERR_UNSUPPORTED) return false;
        return (info->problem = pool_format(&schema->pool, "%s", err->message)) || error_no_memory(err);
    }
    /* A placement finds variables by name. */
    for (int i = 0; i < graph->stored_count; i++) {
        graph_set_scope(graph, origin->names[file->first_tensor + graph->stored[i]->as.leaf.stored]);
        graph->stored[i]->name = graph->scope;
    }
    if (!job_compile(graph, origin->options.device, origin->options.precision, &schema->programs[index].job, &binding,
                     err))
        return false;
    info->job = schema->programs[index].job;
    bool ok = describe_program(schema, index, &binding, err) && check_effort(&schema->programs[index], err) &&
              describe_ports(schema, info, &notes, err);
    binding_free(&binding);
    return ok;
}

static bool blame_job(const struct origin *origin, int index, struct error *err) {
    return origin->job_count > 1 && error_wrap(err, "job '%s'", origin->jobs[index].name);
}

/* `sources` is NULL for the model file's own values. */
static bool compile(struct schema *schema, const struct source sources[], struct error *err) {
    const struct origin *origin = schema->origin;
    const struct stored **overrides = schema->overrides =
        POOL_NEW(&schema->pool, const struct stored *, origin->tensor_count + 1);
    schema->entries = POOL_NEW(&schema->pool, struct entry, origin->tensor_count + 1);
    schema->tensors = POOL_NEW(&schema->pool, int, origin->tensor_count + 1);
    schema->ports = POOL_NEW(&schema->pool, struct port_info, origin->tensor_count + 1);
    schema->programs = POOL_NEW(&schema->pool, struct program, origin->job_count);
    schema->jobs = POOL_NEW(&schema->pool, struct job_info, origin->job_count);
    if (!overrides || !schema->entries || !schema->tensors || !schema->ports || !schema->programs || !schema->jobs)
        return error_no_memory(err);
    for (int i = 0; i < origin->tensor_count; i++) {
        struct source own = source_of(&origin->tensors[i]);
        const struct entry *entry = &schema->entries[i];
        if (!fill_entry(schema, i, sources ? &sources[i] : &own, err)) return false;
        if (sources && (!shape_equal(&entry->stored.shape, &own.shape) ||
                        (entry->stored.bytes && !digest_equal(entry->content.digest, origin->contents[i].digest))))
            overrides[i] = &entry->stored;
        if (overrides[i] && entry->stored.bytes && !entry->content.finite && origin->contents[i].finite)
            return error_set(err, ERR_INVALID, "'%s' holds NaN or infinite values", origin->names[i]);
    }
    for (int i = 0; i < origin->job_count; i++)
        if (!compile_job(schema, i, err)) return blame_job(origin, i, err);
    return true;
}

static struct schema *schema_create(struct origin *origin, struct error *err) {
    struct schema *schema = malloc(sizeof *schema);
    if (!schema) return error_no_memory(err), NULL;
    *schema = (struct schema){.references = 1, .origin = origin};
    origin->references++;
    return schema;
}

static bool hand_over(bool ok, struct schema *schema, struct schema **out) {
    if (!ok) schema_release(schema);
    *out = ok ? schema : NULL;
    return ok;
}

bool schema_open(const char *path, const struct model_options *options, struct schema **out, struct error *err) {
    struct origin *origin;
    struct schema *schema = origin_open(path, options, &origin, err) ? schema_create(origin, err) : NULL;
    origin_release(origin);
    return hand_over(schema && compile(schema, NULL, err), schema, out);
}

static bool check_ports(const char *kind, const struct port_info old[], int old_count, const struct port_info new[],
                        int new_count, struct error *err) {
    if (old_count != new_count)
        return error_set(err, ERR_INVALID, "the number of %ss would change from %d to %d", kind, old_count, new_count);
    for (int i = 0; i < old_count; i++) {
        if (strcmp(old[i].name, new[i].name) != 0)
            return error_set(err, ERR_INVALID, "%s %d would change from '%s' to '%s'", kind, i, old[i].name,
                             new[i].name);
        if (old[i].dtype != new[i].dtype || !shape_equal(&old[i].shape, &new[i].shape))
            return error_set(err, ERR_INVALID, "%s '%s' would change from %s %s to %s %s", kind, old[i].name,
                             dtype_name(old[i].dtype), shape_text(&old[i].shape).text, dtype_name(new[i].dtype),
                             shape_text(&new[i].shape).text);
    }
    return true;
}

static bool check_job(const struct job_info *old, const struct job_info *new, bool may_change_outputs,
                      struct error *err) {
    const struct signature *a = &old->signature, *b = &new->signature;
    if (!old->job) return true;
    if (!new->job) return error_set(err, ERR_INVALID, "%s", new->problem);
    return check_ports("input", a->inputs, a->input_count, b->inputs, b->input_count, err) &&
           (may_change_outputs || check_ports("output", a->outputs, a->output_count, b->outputs, b->output_count, err));
}

bool schema_check_successor(const struct schema *old, const struct schema *new, bool may_change_outputs,
                            struct error *err) {
    if (old->origin->job_count != new->origin->job_count)
        return error_set(err, ERR_INVALID, "the number of jobs would change from %d to %d", old->origin->job_count,
                         new->origin->job_count);
    for (int i = 0; i < old->origin->job_count; i++)
        if (!check_job(&old->jobs[i], &new->jobs[i], may_change_outputs, err)) return blame_job(old->origin, i, err);
    return true;
}

/* The first tensor that the schema's job cannot take as it is, or -1. */
static bool find_misfit(const struct schema *schema, const struct source sources[], int *misfit, struct error *err) {
    *misfit = -1;
    for (int i = 0; i < schema->origin->tensor_count && *misfit < 0; i++)
        if (!shape_equal(&sources[i].shape, &schema->entries[i].stored.shape)) *misfit = i;
    for (int i = 0; i < schema->origin->tensor_count && *misfit < 0; i++) {
        const struct entry *entry = &schema->entries[i];
        struct content content;
        if (!entry->pinned || sources[i].stored == &entry->stored) continue;
        if (!source_content(&sources[i], &content, err)) return false;
        if (!digest_equal(content.digest, entry->content.digest)) *misfit = i;
    }
    return true;
}

static bool check_available(const struct schema *from, const struct schema *schema, struct error *err) {
    for (int i = 0; i < schema->origin->tensor_count; i++)
        if (schema->entries[i].role == ROLE_VARIABLE && from->entries[i].role == ROLE_UNUSED &&
            !from->entries[i].stored.bytes)
            return error_set(err, ERR_UNSUPPORTED, "the model would need '%s', which it did not before; send it whole",
                             schema->origin->names[i]);
    return true;
}

bool schema_fit(struct schema *from, const struct source sources[], bool may_change_outputs, struct schema **out,
                struct error *err) {
    int misfit;
    *out = NULL;
    if (!find_misfit(from, sources, &misfit, err)) return false;
    if (misfit < 0) return hand_over(true, schema_retain(from), out);
    struct schema *schema = schema_create(from->origin, err);
    if (!schema) return false;
    bool ok = compile(schema, sources, err) && check_available(from, schema, err) &&
              schema_check_successor(from, schema, may_change_outputs, err);
    if (hand_over(ok, schema, out)) return true;
    const char *name = from->origin->names[misfit];
    const struct shape *old = &from->entries[misfit].stored.shape, *new = &sources[misfit].shape;
    if (shape_equal(old, new)) return error_wrap(err, "variable '%s' has a value that does not fit", name);
    return error_wrap(err, "variable '%s' has shape %s, which does not fit where the model has %s", name,
                      shape_text(new).text, shape_text(old).text);
}
