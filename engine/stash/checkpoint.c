/* Maps a framework's checkpoint onto a model, by the lesson of the one that the model was exported from. */
#include "engine/stash/lesson.h"
#include "engine/stash/mapping.h"
#include <string.h>

#define SEND_THE_EXPORT "; send the ONNX export of these weights instead"

/* A name in the archive becomes one in the lesson by having `theirs` replaced with `ours`. */
struct renaming {
    const char *theirs, *ours;
    int resolved; /* how many names it turns into parameters */
};

struct translation {
    const struct mapping *mapping;
    const struct lesson *lesson;
    struct pool *pool;
    const char **names; /* of the archive's items, from parameter_name */
    struct renaming renaming;
    const struct stored **given; /* for each parameter, or NULL */
};

static const struct parameter *find_parameter(const struct lesson *lesson, const char *prefix, const char *rest) {
    char name[1024];
    size_t head = strlen(prefix), tail = strlen(rest);
    if (!head) return digest_table_find(&lesson->by_name, digest_of_text(rest));
    if (head + tail >= sizeof name) return NULL;
    stpcpy(stpcpy(name, prefix), rest);
    return digest_table_find(&lesson->by_name, digest_of_text(name));
}

static const struct parameter *resolve(const struct translation *work, const struct renaming *renaming, int item) {
    const char *name = work->names[item];
    if (!name_is_under(name, renaming->theirs)) return NULL;
    return find_parameter(work->lesson, renaming->ours, name + strlen(renaming->theirs));
}

/* The length of the next longer dotted prefix of `name`, or 0 after the last. */
static size_t next_prefix(const char *name, size_t length) {
    const char *dot = strchr(name + length, '.');
    return dot ? (size_t)(dot - name) + 1 : 0;
}

struct ballot {
    struct digest_table counts;
    struct renaming **renamings;
    int count;
};

static bool vote(struct translation *work, struct ballot *ballot, const char *name, size_t length, const char *ours) {
    struct digest key = digest_of(name, length);
    digest_add_text(&key, ours);
    struct renaming *renaming = digest_table_find(&ballot->counts, key);
    if (!renaming) {
        renaming = POOL_NEW(work->pool, struct renaming, 1);
        if (!renaming || !(renaming->theirs = pool_format(work->pool, "%.*s", (int)length, name)) ||
            !digest_table_put(&ballot->counts, key, renaming) ||
            !POOL_APPEND(work->pool, ballot->renamings, ballot->count, renaming))
            return false;
        renaming->ours = ours;
    }
    renaming->resolved++;
    return true;
}

static bool count_votes(struct translation *work, struct ballot *ballot) {
    enum { DEEPEST_PREFIX = 8 };
    size_t our_length = 0;
    do {
        const char *ours = pool_format(work->pool, "%.*s", (int)our_length, work->lesson->root);
        if (!ours) return false;
        for (int i = 0; i < work->mapping->archive->item_count; i++) {
            const char *name = work->names[i];
            size_t length = 0;
            int depth = 0;
            do {
                if (find_parameter(work->lesson, ours, name + length) && !vote(work, ballot, name, length, ours))
                    return false;
            } while (++depth < DEEPEST_PREFIX && (length = next_prefix(name, length)));
        }
    } while ((our_length = next_prefix(work->lesson->root, our_length)));
    return true;
}

/* Whether `longer` is `shorter` with the same modules added to both sides. */
static bool is_same_renaming(const struct renaming *shorter, const struct renaming *longer) {
    return name_is_under(longer->theirs, shorter->theirs) && name_is_under(longer->ours, shorter->ours) &&
           strcmp(longer->theirs + strlen(shorter->theirs), longer->ours + strlen(shorter->ours)) == 0;
}

/* Takes the uniform prefix that resolves the most names. Shorter ones come first, and win ties with their equals. */
static bool choose_renaming(struct translation *work, struct error *err) {
    struct ballot ballot = {0};
    bool ok = count_votes(work, &ballot);
    digest_table_free(&ballot.counts);
    if (!ok) return error_no_memory(err);
    struct renaming *best = &work->renaming;
    *best = (struct renaming){"", ""};
    for (int i = 0; i < ballot.count; i++)
        if (ballot.renamings[i]->resolved > best->resolved) *best = *ballot.renamings[i];
    for (int i = 0; i < ballot.count; i++)
        if (ballot.renamings[i]->resolved == best->resolved && !is_same_renaming(best, ballot.renamings[i]))
            return error_set(err, ERR_INVALID, "it holds the model's weights twice, under the prefixes '%s' and '%s'",
                             best->theirs, ballot.renamings[i]->theirs);
    return true;
}

static bool begin(struct translation *work, const struct mapping *mapping, struct error *err) {
    struct archive *archive = mapping->archive;
    *work = (struct translation){mapping, mapping->from->schema->origin->lesson, &archive->pool};
    if (work->lesson->problem)
        return error_set(err, ERR_INVALID, "the checkpoint beside the model could not be read (%s)" SEND_THE_EXPORT,
                         work->lesson->problem);
    work->names = POOL_NEW(work->pool, const char *, archive->item_count + 1);
    work->given = POOL_NEW(work->pool, const struct stored *, work->lesson->parameter_count + 1);
    if (!work->names || !work->given) return error_no_memory(err);
    for (int i = 0; i < archive->item_count; i++)
        if (!(work->names[i] = parameter_name(work->pool, archive->items[i].stored.name))) return error_no_memory(err);
    return choose_renaming(work, err);
}

bool checkpoint_knows_names(const struct mapping *mapping) {
    struct translation work;
    struct error ignored; /* map_checkpoint meets it again */
    for (int i = 0; i < mapping->archive->item_count; i++)
        if (mapping->archive->items[i].untyped) return false;
    return !begin(&work, mapping, &ignored) || work.renaming.resolved == mapping->archive->item_count;
}

/* A tensor that the model's own checkpoint lacks is harmless if it is a buffer that only some releases of transformers
 * save, or part of a head on top of the exported module. One inside it, such as an adapter, would change the answer. */
static bool is_harmless(const struct translation *work, int item) {
    static const char *const buffers[] = {"position_ids", "token_type_ids", "num_batches_tracked"};
    const struct renaming *renaming = &work->renaming;
    const char *name = work->names[item], *root = work->lesson->root + strlen(renaming->ours);
    for (size_t i = 0; i < COUNT(buffers); i++)
        if (name_ends_in(name, buffers[i]) && !dtype_is_real(work->mapping->archive->items[item].stored.dtype))
            return true;
    /* Otherwise it may be a weight that the model does have, made fresh just before the export. */
    if (!work->lesson->complete || !renaming->resolved) return false;
    if (!name_is_under(name, renaming->theirs)) return true;
    name += strlen(renaming->theirs);
    return !name_is_under(name, root) || name_is_under(name + strlen(root), "pooler.");
}

static bool sort_items(struct translation *work, struct error *err) {
    for (int i = 0; i < work->mapping->archive->item_count; i++) {
        const struct stored *stored = &work->mapping->archive->items[i].stored;
        const struct parameter *parameter = resolve(work, &work->renaming, i);
        if (!parameter) parameter = find_parameter(work->lesson, "", work->names[i]);
        if (!parameter && is_harmless(work, i)) continue;
        if (!parameter && strstr(stored->name, ".lora_"))
            return error_set(
                err, ERR_INVALID,
                "tensor '%s' is not in the checkpoint that the model was exported from: merge the adapter, "
                "as PEFT's merge_and_unload() does, and send that checkpoint",
                stored->name);
        if (!parameter)
            return error_set(err, ERR_INVALID,
                             "tensor '%s' is not in the checkpoint that the model was exported from" SEND_THE_EXPORT,
                             stored->name);
        const struct stored **given = &work->given[parameter - work->lesson->parameters];
        if (*given)
            return error_set(err, ERR_INVALID, "tensors '%s' and '%s' stand for the same weight", (*given)->name,
                             stored->name);
        *given = stored;
    }
    return true;
}

/* Integer buffers are no weights, and what lies outside the exported module may belong to another head. */
static bool check_complete(const struct translation *work, struct error *err) {
    const char *missing = NULL;
    int count = 0;
    for (int i = work->lesson->parameter_count - 1; i >= 0 && !work->mapping->options->over; i--) {
        const struct parameter *parameter = &work->lesson->parameters[i];
        if (work->given[i] || parameter->fate == FATE_IGNORED || !dtype_is_real(parameter->dtype) ||
            (work->lesson->complete && !name_is_under(parameter->name, work->lesson->root)))
            continue;
        missing = parameter->name;
        count++;
    }
    return !count || refuse_missing(missing, count, err);
}

/* Whether the tensors that no link reaches, which is where fixed parameters went, still have their first values. */
static bool keeps_folded_tensors(const struct translation *work) {
    const struct origin *origin = work->mapping->from->schema->origin;
    const struct link *link = work->lesson->links;
    for (int tensor = 0, at = 0; tensor < origin->tensor_count; tensor++) {
        while (at < work->lesson->link_count && link[at].tensor < tensor) at++;
        if ((at == work->lesson->link_count || link[at].tensor != tensor) &&
            !digest_equal(snapshot_tensor_digest(work->mapping->from, tensor), origin->contents[tensor].digest))
            return false;
    }
    return true;
}

static bool refuse_change(const struct parameter *parameter, const char *name, struct error *err) {
    if (parameter->constant)
        return error_set(err, ERR_INVALID,
                         "it changes '%s', from which the exporter %s computed the constant '%s'" SEND_THE_EXPORT, name,
                         parameter->merely_suspected ? "may have" : "seems to have", parameter->constant);
    return error_set(err, ERR_INVALID,
                     "it changes '%s', which the exporter folded, merged or dropped" SEND_THE_EXPORT "%s", name,
                     parameter->content.uniform && shape_elements(&parameter->shape) > 1
                         ? ". It was untrained, so a model exported after training may take checkpoints"
                         : "");
}

/* Those that are known to have to stay, or those that are merely suspected. */
static bool check_fixed(const struct translation *work, bool suspected, struct error *err) {
    bool kept = keeps_folded_tensors(work);
    for (int i = 0; i < work->lesson->parameter_count; i++) {
        const struct parameter *parameter = &work->lesson->parameters[i];
        struct content content = {0};
        if (!work->given[i] || !parameter_must_stay(parameter) || parameter->merely_suspected != suspected) continue;
        bool same = kept && shape_equal(&work->given[i]->shape, &parameter->shape);
        if (same && !parameter_content(work->given[i], &content, err)) return false;
        if (!same || !digest_equal(content.digest, parameter->content.digest))
            return refuse_change(parameter, work->given[i]->name, err);
    }
    return true;
}

static bool source_through(const struct translation *work, const struct link *link, struct source *out,
                           struct error *err) {
    const struct parameter *parameter = &work->lesson->parameters[link->parameter];
    const struct stored *given = work->given[link->parameter];
    const struct stored *own = &work->mapping->from->schema->origin->tensors[link->tensor];
    *out = (struct source){source_of(own).dtype, given->shape, .stored = given, .transposed = link->transposed,
                           .rounding = own->dtype};
    if (given->dtype != parameter->dtype && !dtype_widens(given->dtype, out->dtype))
        return error_set(err, ERR_INVALID, "variable '%s' has type %s, but the model has %s", given->name,
                         dtype_name(given->dtype), dtype_name(own->dtype));
    bool reshaped = !link->transposed && !shape_equal(&parameter->shape, &own->shape);
    if (reshaped ? !shape_equal(&given->shape, &parameter->shape) : given->shape.rank != parameter->shape.rank)
        return error_set(err, ERR_INVALID, "variable '%s' has shape %s, but the model has %s", given->name,
                         shape_text(&given->shape).text, shape_text(&parameter->shape).text);
    if (reshaped) out->shape = own->shape;
    if (link->transposed) out->shape = SHAPE(given->shape.dim[1], given->shape.dim[0]);
    return true;
}

static bool refuse_parting(const struct translation *work, const struct link *a, const struct link *b,
                           struct error *err) {
    const char *first = work->lesson->parameters[a->parameter].name;
    if (a->parameter == b->parameter)
        return error_set(err, ERR_INVALID,
                         "'%s' was symmetric, so whether the exporter transposed it is not known" SEND_THE_EXPORT,
                         first);
    return error_set(
        err, ERR_INVALID,
        "it parts '%s' from '%s', which were equal, and which the exporter may have merged" SEND_THE_EXPORT, first,
        work->lesson->parameters[b->parameter].name);
}

/* Follows the links of one tensor. A parameter that is not given keeps the value that it has. */
static bool map_tensor(const struct translation *work, const struct link links[], int count, struct error *err) {
    struct source *target = &work->mapping->sources[links->tensor], old = *target;
    struct digest first = {0};
    for (int i = 0; i < count; i++) {
        struct source source = old;
        struct content content;
        if (work->given[links[i].parameter] && !source_through(work, &links[i], &source, err)) return false;
        if (i == 0) *target = source;
        if (count == 1) break;
        if (!source_content(&source, &content, err)) return false;
        if (i == 0) first = content.digest;
        if (!digest_equal(first, content.digest)) return refuse_parting(work, &links[0], &links[i], err);
    }
    return true;
}

bool map_checkpoint(const struct mapping *mapping, struct error *err) {
    struct translation work;
    if (!begin(&work, mapping, err) || !sort_items(&work, err) || !check_fixed(&work, false, err) ||
        (!mapping->options->waives_suspicion && !check_fixed(&work, true, err)) || !check_complete(&work, err))
        return false;
    const struct link *links = work.lesson->links;
    for (int first = 0, end = 0; first < work.lesson->link_count; first = end) {
        while (end < work.lesson->link_count && links[end].tensor == links[first].tensor) end++;
        if (!map_tensor(&work, links + first, end - first, err)) return false;
    }
    return true;
}
