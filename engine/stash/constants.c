/* A tensor of the model that no link reaches keeps its value through every checkpoint, so whatever it was computed from
 * has to stay as it is. Such a constant is settled in one of three ways:
 *   1. The file names its sources.
 *   2. Its values show that it is the architecture's own, or which parameters it came from.
 *   3. Nothing shows, and every parameter that it could have come from is suspected. */
#include "engine/import/lineage.h"
#include "engine/stash/copies.h"
#include "engine/stash/excerpt.h"
#include "engine/stash/likeness.h"
#include "engine/stash/line.h"
#include "engine/stash/study.h"
#include "engine/stash/trend.h"
#include <string.h>

enum { CONVINCING_ODDS = 100 };
enum grounds { SHOWN, SUSPECTED };

/* A constant that takes a search to explain. */
struct riddle {
    const struct stored *tensor;
    enum descent descent;
    bool solved;
    struct copy copy;
};

struct inquiry {
    struct study *study;
    struct parameter *parameters;
    int parameter_count;
    struct lineage *lineages; /* for each tensor */
    struct riddle *riddles, *end;
    bool *accounted_for; /* for each parameter: whether it was found to have gone into a constant */
    struct trends trends;
};

static const struct stored *tensor_at(const struct inquiry *work, int tensor) {
    return &work->study->origin->tensors[tensor];
}

static int number_of(const struct inquiry *work, const struct stored *tensor) {
    return (int)(tensor - tensor_at(work, 0));
}

static const struct content *content_of(const struct inquiry *work, const struct stored *tensor) {
    return &work->study->origin->contents[number_of(work, tensor)];
}

static const struct stored *parameter_at(const struct inquiry *work, int parameter) {
    return &work->study->archive.items[parameter].stored;
}

static bool is_linked(const struct inquiry *work, int parameter) {
    return work->parameters[parameter].fate == FATE_LINKED;
}

static bool is_constant(const struct study *study, int tensor) {
    return study_covers(study, tensor) && !study->tensors[tensor].parameter && !study->tensors[tensor].doubtful;
}

/* A fixed parameter stays as it is in any case. */
static void blame(struct inquiry *work, int parameter, const struct stored *tensor, enum grounds grounds) {
    struct parameter *source = &work->parameters[parameter];
    if (source->fate == FATE_FIXED || (source->constant && (!source->merely_suspected || grounds == SUSPECTED))) return;
    source->constant = work->study->origin->names[number_of(work, tensor)];
    source->merely_suspected = grounds == SUSPECTED;
}

/* 1. What the file says. */

/* *out is the parameter that the exporter calls `name`, or -1. */
static bool find_parameter(struct inquiry *work, const char *name, int *out, struct error *err) {
    struct study *study = work->study;
    *out = -1;
    if (!name_is_under(name, study->model_prefix)) return true;
    name = pool_format(&study->pool, "%s%s", study->checkpoint_prefix, name + strlen(study->model_prefix));
    if (!name || !(name = parameter_name(&study->pool, name))) return error_no_memory(err);
    const struct parameter *found = digest_table_find(&study->lesson->by_name, digest_of_text(name));
    if (found) *out = (int)(found - work->parameters);
    return true;
}

/* The exporter also notes a parameter whose shape or type alone it read: for a size, or for a missing bias. */
static bool reads_no_values(struct inquiry *work, int tensor, bool *out, struct error *err) {
    const struct lineage *lineage = &work->lineages[tensor];
    const struct stored *own = tensor_at(work, tensor);
    double first;
    *out = lineage->is_scaffolding;
    if (*out && dtype_is_real(own->dtype)) {
        if (!stored_fetch(own, 0, 1, DTYPE_F64, &first, err)) return false;
        *out = content_of(work, own)->uniform && (first == 0 || first == 1);
    }
    /* Any op of the framework's on the way, such as an argmax, read values. */
    for (int i = 0, parameter; *out && !dtype_is_real(own->dtype) && i < lineage->sources.count; i++) {
        if (!find_parameter(work, lineage->sources.items[i], &parameter, err)) return false;
        *out = parameter >= 0 || strchr(lineage->sources.items[i], '.');
    }
    return true;
}

/* Also enters the tensor in `products`, under the name of each source. */
static bool blame_sources(struct inquiry *work, int tensor, struct digest_table *products, struct error *err) {
    const struct text_list *sources = &work->lineages[tensor].sources;
    struct stored *own = &work->study->origin->tensors[tensor];
    bool computed = is_constant(work->study, tensor) || work->lineages[tensor].has_arithmetic, harmless;
    if (!reads_no_values(work, tensor, &harmless, err)) return false;
    for (int i = 0, parameter; computed && !harmless && i < sources->count; i++) {
        if (!find_parameter(work, sources->items[i], &parameter, err)) return false;
        if (parameter >= 0) blame(work, parameter, own, SHOWN), work->accounted_for[parameter] = true;
        if (!digest_table_put(products, digest_of_text(sources->items[i]), own)) return error_no_memory(err);
    }
    return true;
}

static bool follow_notes(struct inquiry *work, struct error *err) {
    const struct lesson *lesson = work->study->lesson;
    struct digest_table products = {0};
    bool ok = true;
    for (int i = 0; ok && i < work->study->origin->tensor_count; i++)
        if (work->lineages[i].descent == DESCENT_TRACED && study_covers(work->study, i))
            ok = blame_sources(work, i, &products, err);
    /* The checkpoint may have quite another name for a source than a linked tensor, or what that was folded from. */
    for (int i = 0; ok && i < lesson->link_count; i++) {
        const struct link *link = &lesson->links[i];
        const struct text_list *sources = &work->lineages[link->tensor].sources;
        const struct stored *product =
            digest_table_find(&products, digest_of_text(tensor_at(work, link->tensor)->name));
        for (int j = 0; !product && j < sources->count; j++)
            product = digest_table_find(&products, digest_of_text(sources->items[j]));
        if (product) blame(work, link->parameter, product, SHOWN);
    }
    digest_table_free(&products);
    return ok;
}

/* 2. What the values show. */

/* Blames each linked parameter that the tensor follows, as a mask or a quantised copy does. */
static bool blame_followed(struct inquiry *work, const struct stored *tensor, struct error *err) {
    const int *shortlist;
    int count = 0;
    if (!content_of(work, tensor)->uniform && !trends_shortlist(&work->trends, tensor, &shortlist, &count, err))
        return false;
    for (int i = 0; i < count; i++) {
        double odds = 0;
        if (is_linked(work, shortlist[i]) && !trend_odds(tensor, parameter_at(work, shortlist[i]), &odds, err))
            return false;
        if (odds >= CONVINCING_ODDS) blame(work, shortlist[i], tensor, SHOWN);
    }
    return true;
}

/* Settles a constant that needs no search, and lists any other. */
static bool examine(struct inquiry *work, const struct stored *tensor, enum descent descent, struct error *err) {
    bool regular = false, literal = false;
    if (!dtype_is_real(tensor->dtype)) return dtype_size(tensor->dtype) > 1 || blame_followed(work, tensor, err);
    if (!likeness_regular(tensor, &regular, err) ||
        !likeness_literal(tensor, content_of(work, tensor)->uniform, &literal, err))
        return false;
    if (descent != DESCENT_FOLDED && (regular || literal)) return regular || blame_followed(work, tensor, err);
    if (regular) descent = DESCENT_WRITTEN; /* from a buffer of positions, unless its values show otherwise */
    *work->end++ = (struct riddle){tensor, descent, .copy = {tensor}};
    return true;
}

/* Any other is harmless unless its values show otherwise. */
static bool needs_solving(const struct riddle *riddle) {
    return !riddle->solved && (riddle->descent == DESCENT_FOLDED || riddle->descent == DESCENT_UNKNOWN);
}

/* Solves one that follows a parameter which the model does not hold. On suspicion any odds will do, as they must for a
 * few numbers, but only with a parameter that explains no other constant. */
static bool solve_by_trend(struct inquiry *work, struct riddle *riddle, enum grounds grounds, struct error *err) {
    const int *shortlist;
    int count = 0;
    if (grounds == SHOWN && content_of(work, riddle->tensor)->uniform) return true;
    if (!trends_shortlist(&work->trends, riddle->tensor, &shortlist, &count, err)) return false;
    for (const int *each = shortlist; !riddle->solved && count--; each++) {
        double odds;
        if (is_linked(work, *each)) continue;
        if (grounds == SUSPECTED && (work->accounted_for[*each] || !dtype_is_real(work->parameters[*each].dtype)))
            continue;
        if (!trend_odds(riddle->tensor, parameter_at(work, *each), &odds, err)) return false;
        if (odds < (grounds == SHOWN ? CONVINCING_ODDS : 1)) continue;
        riddle->solved = work->accounted_for[*each] = true;
        blame(work, *each, riddle->tensor, grounds);
    }
    return true;
}

/* The key of the BatchNorms that this may have been folded from, or false. */
static bool channels_of(const struct riddle *riddle, struct digest *out) {
    struct shape shape = shape_without_ones(&riddle->tensor->shape);
    int64_t channels = shape.rank ? shape.dim[0] : 1;
    *out = digest_of(&channels, sizeof channels);
    return riddle->descent != DESCENT_WRITTEN && riddle->solved == (shape.rank > 1);
}

/* A folded BatchNorm leaves two tensors: scaled filters and a bias, or a scale and a shift. Its vectors follow no one
 * parameter, so they count as solved if there are no more of them than the BatchNorms of their width explain. */
static bool solve_batch_norms(struct inquiry *work, struct error *err) {
    struct digest_table rooms = {0};
    struct digest key;
    int *room;
    bool ok = true;
    for (int i = 0; ok && i < work->parameter_count; i++) {
        if (work->parameters[i].fate != FATE_FIXED || !name_ends_in(work->parameters[i].name, "running_var")) continue;
        int64_t channels = shape_elements(&work->parameters[i].shape);
        key = digest_of(&channels, sizeof channels);
        ok = (room = digest_table_find(&rooms, key)) ||
             ((room = POOL_NEW(&work->study->pool, int, 1)) && digest_table_put(&rooms, key, room));
        if (ok) *room += 2;
    }
    for (struct riddle *each = work->riddles; each < work->end; each++)
        if (channels_of(each, &key) && (room = digest_table_find(&rooms, key))) --*room;
    for (struct riddle *each = work->riddles; each < work->end; each++)
        if (channels_of(each, &key) && (room = digest_table_find(&rooms, key))) each->solved |= *room >= 0;
    digest_table_free(&rooms);
    return ok || error_no_memory(err);
}

/* Solves those that were pieced together from parameters which the model does not hold, as an LSTM's gates are. */
static bool solve_copies(struct inquiry *work, struct error *err) {
    struct copies copies = {0};
    const struct copy **found = POOL_NEW(&copies.pool, const struct copy *, work->parameter_count + 1);
    if (!found) return error_no_memory(err);
    bool ok = true;
    for (struct riddle *each = work->riddles; each < work->end; each++)
        ok = ok && (!needs_solving(each) || copies_add(&copies, &each->copy, err));
    for (int i = 0; ok && i < work->parameter_count; i++)
        ok = is_linked(work, i) || copies_search(&copies, parameter_at(work, i), &found[i], err);
    for (int i = 0; i < work->parameter_count; i++) {
        if (!found[i]) continue;
        blame(work, i, found[i]->tensor, SHOWN);
        work->accounted_for[i] |= copy_is_explained(found[i]);
    }
    for (struct riddle *each = work->riddles; each < work->end; each++) each->solved |= copy_is_explained(&each->copy);
    pool_free(&copies.pool);
    return ok;
}

/* Solves the excerpts of a linked matrix, at the cost of that matrix alone. */
static bool solve_excerpts(struct inquiry *work, struct error *err) {
    struct excerpts excerpts = {0};
    bool ok = true;
    for (struct riddle *each = work->riddles; each < work->end; each++)
        ok = ok && (each->solved || excerpts_add(&excerpts, each->tensor, &each->solved, err));
    for (int i = 0; ok && i < work->parameter_count; i++) {
        const struct stored *excerpt = NULL;
        ok = !is_linked(work, i) || excerpts_search(&excerpts, parameter_at(work, i), &excerpt, err);
        if (ok && excerpt) blame(work, i, excerpt, SHOWN);
    }
    pool_free(&excerpts.pool);
    return ok;
}

static bool follow_values(struct inquiry *work, struct error *err) {
    for (int i = 0; i < work->study->origin->tensor_count; i++)
        if (work->lineages[i].descent != DESCENT_TRACED && is_constant(work->study, i) &&
            !examine(work, tensor_at(work, i), work->lineages[i].descent, err))
            return false;
    for (struct riddle *each = work->riddles; each < work->end; each++)
        if (each->descent != DESCENT_WRITTEN && !solve_by_trend(work, each, SHOWN, err)) return false;
    if (!solve_batch_norms(work, err) || !solve_copies(work, err) || !solve_excerpts(work, err)) return false;
    for (struct riddle *each = work->riddles; each < work->end; each++) {
        if (!each->solved && !blame_followed(work, each->tensor, err)) return false; /* a literal may be `w.data` */
        if (needs_solving(each) && !solve_by_trend(work, each, SUSPECTED, err)) return false;
    }
    return true;
}

/* 3. What is left. */

/* The length of the module that holds the first `length` characters of a name: "a.b.c" gives "a.b.", "a." and "". */
static size_t outer_module(const char *name, size_t length) {
    while (length && --length && name[length - 1] != '.') continue;
    return length;
}

/* The value of the innermost module around `name` that the table has, and the key of that module. The whole model is
 * the last resort, with NULL if the table lacks it too. */
static void *find_module(const struct digest_table *modules, const char *name, struct digest *key) {
    for (size_t length = strlen(name);;) {
        length = outer_module(name, length);
        void *found = digest_table_find(modules, *key = digest_of(name, length));
        if (found || !length) return found;
    }
}

/* Lists the modules around each trained matrix that has vanished: it is neither held nor in a known constant. */
static bool find_losses(const struct inquiry *work, struct digest_table *losses) {
    for (int i = 0; i < work->parameter_count; i++) {
        struct parameter *parameter = &work->parameters[i];
        if (work->study->parameters[i].matched || work->accounted_for[i] || !dtype_is_real(parameter->dtype) ||
            !shape_is_matrix(&parameter->shape) || parameter->content.uniform)
            continue;
        for (size_t length = strlen(parameter->name); (length = outer_module(parameter->name, length));)
            if (!digest_table_put(losses, digest_of(parameter->name, length), parameter)) return false;
    }
    return true;
}

/* The linked parameters that a job reads last before a tensor, and first after it. */
struct neighbours {
    const struct parameter *before, *after;
};

static struct neighbours *find_neighbours(struct study *study) {
    const struct schema *schema = study->schema;
    struct neighbours *all = POOL_NEW(&study->pool, struct neighbours, study->origin->tensor_count + 1), seen = {0};
    for (int i = 0; all && i < schema->variable_count; i++) {
        int forward = schema->tensors[i], backward = schema->tensors[schema->variable_count - 1 - i];
        all[forward].before = seen.before = study->tensors[forward].parameter ?: seen.before;
        all[backward].after = seen.after = study->tensors[backward].parameter ?: seen.after;
    }
    return all;
}

/* A matrix that is read in a module which has lost one, as DeBERTa's encoder loses its table of positions, is that
 * module's work, or that of the layer which it feeds. Any other constant may come from anywhere. */
static bool suspect_modules(struct riddle *riddle, struct neighbours near, const struct digest_table *losses,
                            struct digest_table *suspected) {
    const struct parameter *place = near.before ?: near.after, *next = near.after ?: near.before;
    struct digest key = digest_of_text("");
    if (place && shape_is_matrix(&riddle->tensor->shape) && find_module(losses, place->name, &key) &&
        !digest_table_put(suspected, digest_of(next->name, outer_module(next->name, strlen(next->name))), riddle))
        return false;
    return digest_table_put(suspected, key, riddle);
}

static bool suspect_the_rest(struct inquiry *work, struct error *err) {
    const struct lesson *lesson = work->study->lesson;
    const struct neighbours *neighbours = find_neighbours(work->study);
    const struct stored *zeros = NULL; /* which come only from untrained weights */
    struct digest_table losses = {0}, suspected = {0};
    bool ok = neighbours && find_losses(work, &losses);
    for (struct riddle *each = work->end; each > work->riddles;) { /* so that a refusal names the first */
        each--;
        const struct content *content = content_of(work, each->tensor);
        if (!needs_solving(each)) continue;
        if (content->uniform && !content->first)
            zeros = each->tensor;
        else
            ok = ok && suspect_modules(each, neighbours[number_of(work, each->tensor)], &losses, &suspected);
    }
    for (int i = 0; i < work->parameter_count; i++) {
        struct digest key;
        const struct riddle *riddle = find_module(&suspected, work->parameters[i].name, &key);
        if (riddle && dtype_is_real(work->parameters[i].dtype)) blame(work, i, riddle->tensor, SUSPECTED);
    }
    for (int i = 0; zeros && i < lesson->link_count; i++)
        if (work->study->origin->contents[lesson->links[i].tensor].uniform)
            blame(work, lesson->links[i].parameter, zeros, SUSPECTED);
    digest_table_free(&losses);
    digest_table_free(&suspected);
    return ok || error_no_memory(err);
}

bool study_constants(struct study *study, struct error *err) {
    const struct origin *origin = study->origin;
    struct inquiry work = {.study = study,
                           .parameters = study->lesson->parameters,
                           .parameter_count = study->lesson->parameter_count,
                           .lineages = POOL_NEW(&study->pool, struct lineage, origin->tensor_count + 1),
                           .riddles = POOL_NEW(&study->pool, struct riddle, origin->tensor_count + 1),
                           .accounted_for = POOL_NEW(&study->pool, bool, study->lesson->parameter_count + 1),
                           .trends = {&study->archive}};
    work.end = work.riddles;
    if (!work.lineages || !work.riddles || !work.accounted_for) return error_no_memory(err);
    for (const struct origin_file *file = origin->files; file < origin->files + origin->file_count; file++)
        if (!model_file_lineages(file->file, &study->pool, work.lineages + file->first_tensor))
            return error_no_memory(err);
    bool ok = follow_notes(&work, err) && follow_values(&work, err) && suspect_the_rest(&work, err);
    trends_free(&work.trends);
    return ok;
}
