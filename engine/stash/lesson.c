/* Values prove where a parameter went, but only distinctive values: one tensor of zeros is as good as another, so those
 * need a name too. Whatever stays in doubt is fixed, and a checkpoint that changes it is refused. */
#include "engine/stash/lesson.h"
#include "engine/base/log.h"
#include "engine/stash/line.h"
#include "engine/stash/study.h"
#include <stdlib.h>
#include <string.h>

bool name_ends_in(const char *name, const char *part) {
    size_t length = strlen(name), tail = strlen(part);
    return length >= tail && strcmp(name + length - tail, part) == 0 &&
           (length == tail || name[length - tail - 1] == '.');
}

const char *parameter_name(struct pool *pool, const char *name) {
    int length = (int)strlen(name);
    if (name_ends_in(name, "gamma")) return pool_format(pool, "%.*sweight", length - 5, name);
    if (name_ends_in(name, "beta")) return pool_format(pool, "%.*sbias", length - 4, name);
    return pool_format(pool, "%s", name);
}

bool parameter_content(const struct stored *stored, struct content *content, struct error *err) {
    struct source source = source_of(stored);
    return source_content(&source, content, err);
}

void lesson_free(struct lesson *lesson) {
    if (!lesson) return;
    json_decref(lesson->architecture);
    digest_table_free(&lesson->by_name);
    pool_free(&lesson->pool);
    free(lesson);
}

static bool may_become(const struct shape *parameter, const struct shape *tensor, bool transposed) {
    if (shape_elements(parameter) != shape_elements(tensor)) return false;
    bool swapped = parameter->rank == 2 && shape_equal(tensor, &SHAPE(parameter->dim[1], parameter->dim[0]));
    if (transposed) return swapped && shape_elements(tensor) > 1;
    struct shape a = shape_without_ones(parameter), b = shape_without_ones(tensor);
    return shape_equal(&a, &b) && (!swapped || shape_equal(parameter, tensor));
}

/* Element `index`, or the last if there are fewer, rounded to `as`. */
static bool sample(const struct stored *stored, int64_t index, enum dtype as, double *out, struct error *err) {
    uint64_t element;
    if (!stored_fetch(stored, MIN(index, shape_elements(&stored->shape) - 1), 1, as, &element, err)) return false;
    *out = dtype_real_at(as, &element, 0);
    return true;
}

static bool differ(double a, double b) { return a < b || a > b; }

/* Of its size and its last element as that type, which a transpose keeps. Only tensors with one key can be equal. */
static bool key_of(const struct stored *stored, enum dtype as, struct digest *key, struct error *err) {
    double last;
    if (!sample(stored, MAX_ELEMENTS, as, &last, err)) return false;
    *key = digest_of(&last, sizeof last);
    digest_add_number(key, shape_elements(&stored->shape));
    digest_add_number(key, as);
    return true;
}

static bool index_tensors(struct study *study, struct error *err) {
    for (int i = study->origin->tensor_count - 1; i >= 0; i--) {
        const struct stored *own = &study->origin->tensors[i];
        struct tensor_facts *facts = &study->tensors[i];
        struct digest key;
        if (!study_covers(study, i)) continue;
        if (!sample(own, 1, own->dtype, &facts->second, err) || !key_of(own, own->dtype, &key, err)) return false;
        facts->next = digest_table_find(&study->by_key, key);
        study->dtypes |= 1U << own->dtype;
        if (!(facts->name = parameter_name(&study->pool, study->origin->names[i])) ||
            !digest_table_put(&study->by_key, key, facts))
            return error_no_memory(err);
    }
    return true;
}

/* Finds those of the tensors with one key that a parameter equals, as it is or transposed. */
static bool match_among(struct study *study, struct tensor_facts *first, int parameter, bool transposed,
                        struct error *err) {
    const struct stored *stored = &study->archive.items[parameter].stored;
    struct source source = {0};
    struct content content;
    double second = 0;
    bool hashed = false;
    for (struct tensor_facts *facts = first; facts; facts = facts->next) {
        int tensor = (int)(facts - study->tensors);
        const struct stored *own = &study->origin->tensors[tensor];
        if (!may_become(&stored->shape, &own->shape, transposed)) continue;
        if (!source.stored || !shape_equal(&source.shape, &own->shape)) {
            source = source_of(own);
            source.stored = stored;
            source.rounding = own->dtype;
            source.transposed = transposed;
            hashed = false;
            int64_t next = transposed && stored->shape.dim[0] > 1 ? stored->shape.dim[1] : 1;
            if (!sample(stored, next, own->dtype, &second, err)) return false;
        }
        if (differ(second, facts->second)) continue;
        if (!hashed && !source_content(&source, &content, err)) return false;
        hashed = true;
        if (!digest_equal(content.digest, study->origin->contents[tensor].digest)) continue;
        if (!POOL_APPEND(&study->pool, study->matches, study->match_count,
                         (struct match){{tensor, parameter, transposed}}))
            return error_no_memory(err);
        facts->matched = study->parameters[parameter].matched = true;
    }
    return true;
}

static bool match_parameter(struct study *study, int parameter, struct error *err) {
    const struct stored *stored = &study->archive.items[parameter].stored;
    for (enum dtype dtype = 0; shape_elements(&stored->shape) && study->dtypes >> dtype; dtype++) {
        bool converts = dtype == stored->dtype || (dtype_is_real(dtype) && dtype_is_real(stored->dtype));
        struct digest key;
        if (!converts || !(study->dtypes >> dtype & 1)) continue;
        if (!key_of(stored, dtype, &key, err)) return false;
        struct tensor_facts *first = digest_table_find(&study->by_key, key);
        if (!match_among(study, first, parameter, false, err) || !match_among(study, first, parameter, true, err))
            return false;
    }
    return true;
}

static bool match_values(struct study *study, struct error *err) {
    struct lesson *lesson = study->lesson;
    for (int i = 0; i < lesson->parameter_count; i++) {
        const struct stored *stored = &study->archive.items[i].stored;
        struct parameter *parameter = &lesson->parameters[i];
        *parameter = (struct parameter){parameter_name(&lesson->pool, stored->name), stored->dtype, stored->shape};
        if (!parameter->name) return error_no_memory(err);
        if (digest_table_find(&lesson->by_name, digest_of_text(parameter->name)))
            return error_set(err, ERR_INVALID, "it has two tensors that stand for '%s'", parameter->name);
        if (!digest_table_put(&lesson->by_name, digest_of_text(parameter->name), parameter))
            return error_no_memory(err);
        if (!match_parameter(study, i, err)) return false;
        if (!study->parameters[i].matched && !parameter_content(stored, &parameter->content, err)) return false;
    }
    return true;
}

static bool is_distinctive(const struct study *study, int tensor) { return !study->origin->contents[tensor].uniform; }

/* What is left of a match's two names without the dotted parts that they end in alike. False if those are none. */
static bool prefixes_of(const struct study *study, const struct link *link, struct digest *key, int lengths[2]) {
    const char *a = study->tensors[link->tensor].name, *b = study->lesson->parameters[link->parameter].name;
    size_t i = strlen(a), j = strlen(b), a_length = 0, b_length = 0;
    bool found = false;
    while (i && j && a[i - 1] == b[j - 1]) {
        i--, j--;
        if ((i && a[i - 1] != '.') || (j && b[j - 1] != '.')) continue;
        a_length = i, b_length = j;
        found = true;
    }
    *key = digest_of(a, a_length);
    digest_add(key, b, b_length);
    lengths[0] = (int)a_length, lengths[1] = (int)b_length;
    return found;
}

static bool keep_prefixes(struct study *study, const struct link *link, const int lengths[2]) {
    /* Less the scope of a further file, which is not the exporter's. */
    const char *own = study->origin->tensors[link->tensor].name, *scoped = study->origin->names[link->tensor];
    int length = lengths[0] - (int)(strlen(scoped) - strlen(own));
    const char *other = study->lesson->parameters[link->parameter].name;
    return (study->model_prefix = pool_format(&study->pool, "%.*s", MAX(length, 0), own)) &&
           (study->checkpoint_prefix = pool_format(&study->pool, "%.*s", lengths[1], other));
}

/* The exporter's names may have one prefix and the checkpoint's another: the pair that explains the most matches. */
static bool match_names(struct study *study, struct error *err) {
    struct digest_table votes = {0};
    struct digest key, best = {0};
    int lengths[2], best_length = 0;
    int64_t most = 0;
    bool ok = true;
    for (int i = 0; ok && i < study->match_count; i++) {
        if (!prefixes_of(study, &study->matches[i].link, &key, lengths)) continue;
        int64_t *count = digest_table_find(&votes, key);
        ok = count || ((count = POOL_NEW(&study->pool, int64_t, 1)) && digest_table_put(&votes, key, count));
        if (!ok) break;
        *count += is_distinctive(study, study->matches[i].link.tensor) ? study->match_count : 1;
        int length = lengths[0] + lengths[1];
        if (*count > most || (*count == most && length < best_length)) most = *count, best = key, best_length = length;
    }
    digest_table_free(&votes);
    study->model_prefix = study->checkpoint_prefix = "";
    for (int i = 0; ok && i < study->match_count; i++) {
        struct match *match = &study->matches[i];
        match->by_name = prefixes_of(study, &match->link, &key, lengths) && digest_equal(key, best);
        study->tensors[match->link.tensor].named |= match->by_name;
        study->parameters[match->link.parameter].named |= match->by_name;
        if (match->by_name) ok = keep_prefixes(study, &match->link, lengths);
    }
    return ok || error_no_memory(err);
}

/* A weight of the model that is no parameter. Scalars and small unnamed tensors are the graph's own constants. */
static bool is_unexplained(const struct study *study, int tensor) {
    const struct stored *own = &study->origin->tensors[tensor];
    if (!study_covers(study, tensor) || !dtype_is_real(own->dtype) || study->tensors[tensor].named) return false;
    if (shape_elements(&own->shape) <= (own->unnamed ? SMALL_TENSOR : 1)) return false;
    return !is_distinctive(study, tensor) || !study->tensors[tensor].matched;
}

/* The length of the name of the largest module around a parameter in which nothing is known to be in use. */
static size_t idle_module(const struct study *study, const char *name) {
    size_t shared = 0;
    for (int i = 0; i < study->lesson->parameter_count; i++) {
        const char *other = study->lesson->parameters[i].name;
        for (size_t at = 0; study->parameters[i].in_use && name[at] && name[at] == other[at]; at++)
            if (name[at] == '.') shared = MAX(shared, at + 1);
    }
    return shared + strcspn(name + shared, ".") + 1;
}

/* With every weight of the model explained, a distinctive matrix that it lacks was not folded or dropped: the export
 * never ran that module. A matrix of zeros, as in a fresh low-rank adapter, can hide its neighbours, though. */
static bool is_left_out(const struct study *study, const char *module, size_t length) {
    const struct parameter *all = study->lesson->parameters;
    bool proved = false;
    for (int i = 0; i < study->lesson->parameter_count; i++) {
        if (strncmp(all[i].name, module, length) != 0 || study->parameters[i].matched || !dtype_is_real(all[i].dtype) ||
            !shape_is_matrix(&all[i].shape))
            continue;
        if (all[i].content.uniform) return false;
        proved = true;
    }
    return proved;
}

static void judge_parameters(struct study *study) {
    struct lesson *lesson = study->lesson;
    lesson->complete = true;
    for (int i = 0; i < study->origin->tensor_count; i++) lesson->complete &= !is_unexplained(study, i);
    for (int i = 0; i < study->match_count; i++) {
        const struct match *match = &study->matches[i];
        int tensor = match->link.tensor;
        study->parameters[match->link.parameter].in_use |=
            match->by_name || (is_distinctive(study, tensor) && !study->tensors[tensor].named);
    }
    const char *module = NULL; /* the latest idle one, whose parameters tend to come together */
    size_t length = 0;
    bool left_out = false;
    for (int i = 0; i < lesson->parameter_count; i++) {
        const char *name = lesson->parameters[i].name;
        bool idle = lesson->complete && !study->parameters[i].in_use;
        if (idle && (!module || strncmp(name, module, length) != 0)) {
            length = idle_module(study, module = name);
            left_out = is_left_out(study, module, length);
        }
        if ((idle && left_out) || name_ends_in(name, "num_batches_tracked")) lesson->parameters[i].fate = FATE_IGNORED;
    }
}

/* Whether the match may be how the tensor came about. Names rule it out when each side has a partner of its own. */
static bool is_plausible(const struct study *study, const struct match *match) {
    if (study->lesson->parameters[match->link.parameter].fate == FATE_IGNORED) return false;
    const struct stored *own = &study->origin->tensors[match->link.tensor];
    bool named = study->tensors[match->link.tensor].named;
    if (match->by_name) return true;
    if (named) return !study->parameters[match->link.parameter].named;
    return is_distinctive(study, match->link.tensor) || shape_is_matrix(&own->shape);
}

static int by_tensor(const void *left, const void *right) {
    const struct link *a = left, *b = right;
    if (a->tensor != b->tensor) return a->tensor - b->tensor;
    return a->parameter != b->parameter ? a->parameter - b->parameter : a->transposed - b->transposed;
}

static bool make_links(struct study *study, struct error *err) {
    struct lesson *lesson = study->lesson;
    /* An unnamed run of zeros may have been merged into a tensor or dropped, and the two call for opposite things. The
     * doubt spreads to whatever shares a tensor or a parameter with it. */
    for (bool spread = true; spread;) {
        spread = false;
        for (int i = 0; i < study->match_count; i++) {
            const struct match *match = &study->matches[i];
            bool *tensor = &study->tensors[match->link.tensor].doubtful;
            bool *parameter = &study->parameters[match->link.parameter].doubtful;
            bool weak = !match->by_name && !is_distinctive(study, match->link.tensor);
            if (is_plausible(study, match) && !(*tensor && *parameter) && (weak || *tensor || *parameter))
                spread = *tensor = *parameter = true;
        }
    }
    for (int i = 0; i < study->match_count; i++) {
        const struct link *link = &study->matches[i].link;
        if (!is_plausible(study, &study->matches[i]) || study->tensors[link->tensor].doubtful) continue;
        if (!POOL_APPEND(&lesson->pool, lesson->links, lesson->link_count, *link)) return error_no_memory(err);
        lesson->parameters[link->parameter].fate = FATE_LINKED;
        study->tensors[link->tensor].parameter = &lesson->parameters[link->parameter];
    }
    if (lesson->link_count) qsort(lesson->links, (size_t)lesson->link_count, sizeof *lesson->links, by_tensor);
    return true;
}

static bool record_contents(struct study *study, struct error *err) {
    struct lesson *lesson = study->lesson;
    for (int i = 0; i < lesson->parameter_count; i++)
        if (parameter_must_stay(&lesson->parameters[i]) && study->parameters[i].matched &&
            !parameter_content(&study->archive.items[i].stored, &lesson->parameters[i].content, err))
            return false;
    return true;
}

/* The longest dotted prefix of the linked names that leaves each a module and a name within it. */
static bool find_root(struct lesson *lesson, struct error *err) {
    const char *first = lesson->link_count ? lesson->parameters[lesson->links[0].parameter].name : "";
    size_t length = strlen(first);
    for (int i = 0; i < lesson->link_count; i++) {
        const char *name = lesson->parameters[lesson->links[i].parameter].name;
        size_t shared = 0;
        for (size_t at = 0; at < length && name[at] == first[at]; at++)
            if (name[at] == '.' && strchr(name + at + 1, '.')) shared = at + 1;
        length = shared;
    }
    return (lesson->root = pool_format(&lesson->pool, "%.*s", (int)length, first)) || error_no_memory(err);
}

static bool learn(struct study *study, const char *checkpoint, struct error *err) {
    struct lesson *lesson = study->lesson;
    if (!archive_open(checkpoint, &study->archive, err) || !architecture_read(checkpoint, &lesson->architecture, err))
        return false;
    if (study->archive.models.count) return error_set(err, ERR_INVALID, "it is an ONNX file");
    lesson->parameter_count = study->archive.item_count;
    lesson->parameters = POOL_NEW(&lesson->pool, struct parameter, lesson->parameter_count + 1);
    study->parameters = POOL_NEW(&study->pool, struct parameter_facts, lesson->parameter_count + 1);
    study->tensors = POOL_NEW(&study->pool, struct tensor_facts, study->origin->tensor_count + 1);
    if (!lesson->parameters || !study->parameters || !study->tensors) return error_no_memory(err);
    if (!index_tensors(study, err) || !match_values(study, err) || !match_names(study, err)) return false;
    judge_parameters(study);
    return make_links(study, err) && study_constants(study, err) && record_contents(study, err) &&
           find_root(lesson, err) && archive_check_unchanged(&study->archive, err);
}

bool lesson_learn(const struct schema *schema, const char *checkpoint, struct lesson **out, struct error *err) {
    struct study study = {.origin = schema->origin, .schema = schema, .lesson = calloc(1, sizeof(struct lesson))};
    struct error problem;
    if (!(*out = study.lesson)) return error_no_memory(err);
    bool ok = learn(&study, checkpoint, &problem);
    archive_close(&study.archive);
    digest_table_free(&study.by_key);
    pool_free(&study.pool);
    if (ok && !study.lesson->link_count)
        log_warning("%s shares no weight with its model, which cannot have been exported from it", checkpoint);
    if (ok) return true;
    log_warning("%s cannot be read, so its model will take no checkpoints: %s", checkpoint, problem.message);
    return (study.lesson->problem = pool_format(&study.lesson->pool, "%s", problem.message)) || error_no_memory(err);
}
