/* A tensor of the model that no link reaches keeps its value through every checkpoint, so whatever it was computed from
 * has to stay as it is. The file may say what that was. Otherwise the constant has to be shown harmless, and one that
 * cannot be may have come from any parameter. */
#include "engine/import/lineage.h"
#include "engine/stash/excerpt.h"
#include "engine/stash/likeness.h"
#include "engine/stash/study.h"
#include <string.h>

enum { CONVINCING_ODDS = 100 };

/* A constant whose lineage does not name its sources. */
struct suspect {
    int tensor;
    bool cleared;
    int64_t channels; /* if it may be one of the two tensors that a BatchNorm is folded into */
};

struct inquiry {
    struct study *study;
    struct parameter *parameters;
    int parameter_count;
    struct lineage *lineages; /* for each tensor */
    struct suspect *suspects, *end;
};

static const struct stored *tensor_at(const struct inquiry *work, int tensor) {
    return &work->study->origin->tensors[tensor];
}

static const struct stored *parameter_at(const struct inquiry *work, int parameter) {
    return &work->study->archive.items[parameter].stored;
}

static bool is_uniform(const struct inquiry *work, int tensor) { return work->study->origin->contents[tensor].uniform; }

static bool is_linked(const struct inquiry *work, int parameter) {
    return work->parameters[parameter].fate == FATE_LINKED;
}

/* A fixed parameter stays as it is in any case. */
static void blame(struct inquiry *work, int parameter, int tensor) {
    struct parameter *source = &work->parameters[parameter];
    if (source->fate != FATE_FIXED && !source->constant) source->constant = work->study->origin->names[tensor];
}

static bool is_constant(const struct study *study, int tensor) {
    return study_covers(study, tensor) && !study->tensors[tensor].linked && !study->tensors[tensor].doubtful;
}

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

/* Whether a tensor is the one that the exporter calls `name`, or was folded from it. */
static bool stands_for(const struct inquiry *work, int tensor, const char *name) {
    const struct text_list *sources = &work->lineages[tensor].sources;
    for (int i = 0; i < sources->count; i++)
        if (!strcmp(sources->items[i], name)) return true;
    return !strcmp(tensor_at(work, tensor)->name, name);
}

/* The exporter also notes a parameter whose shape or type alone it read: for a size, or for a missing bias. */
static bool reads_no_values(struct inquiry *work, int tensor, bool *out, struct error *err) {
    const struct lineage *lineage = &work->lineages[tensor];
    const struct stored *own = tensor_at(work, tensor);
    double first;
    *out = lineage->is_scaffolding;
    if (*out && dtype_is_real(own->dtype)) {
        if (!stored_fetch(own, 0, 1, DTYPE_F64, &first, err)) return false;
        *out = is_uniform(work, tensor) && (first == 0 || first == 1);
    }
    /* Any op of the framework's on the way, such as an argmax, read values. */
    for (int i = 0, parameter; *out && !dtype_is_real(own->dtype) && i < lineage->sources.count; i++) {
        if (!find_parameter(work, lineage->sources.items[i], &parameter, err)) return false;
        *out = parameter >= 0 || strchr(lineage->sources.items[i], '.');
    }
    return true;
}

static bool blame_sources(struct inquiry *work, int tensor, struct error *err) {
    const struct lesson *lesson = work->study->lesson;
    const struct text_list *sources = &work->lineages[tensor].sources;
    bool computed = is_constant(work->study, tensor) || work->lineages[tensor].has_arithmetic, harmless;
    if (!reads_no_values(work, tensor, &harmless, err)) return false;
    for (int i = 0, parameter; computed && !harmless && i < sources->count; i++) {
        if (!find_parameter(work, sources->items[i], &parameter, err)) return false;
        if (parameter >= 0) blame(work, parameter, tensor);
        /* The checkpoint may have quite another name for it. */
        for (int j = 0; j < lesson->link_count; j++)
            if (stands_for(work, lesson->links[j].tensor, sources->items[i]))
                blame(work, lesson->links[j].parameter, tensor);
    }
    return true;
}

/* Blames each linked parameter that the tensor follows, as a mask or a quantised copy does. */
static bool blame_followed(struct inquiry *work, int tensor, struct error *err) {
    for (int i = 0; !is_uniform(work, tensor) && i < work->parameter_count; i++)
        for (int first_axis = 0; is_linked(work, i) && first_axis < 2; first_axis++) {
            double odds;
            if (!likeness_follows(tensor_at(work, tensor), parameter_at(work, i), first_axis, &odds, err)) return false;
            if (odds >= CONVINCING_ODDS) blame(work, i, tensor);
        }
    return true;
}

/* Settles a constant that needs no search, and lists any other. */
static bool examine(struct inquiry *work, int tensor, struct error *err) {
    const struct stored *own = tensor_at(work, tensor);
    bool regular = false, literal = false;
    if (!dtype_is_real(own->dtype)) return dtype_size(own->dtype) > 1 || blame_followed(work, tensor, err);
    if (!likeness_regular(own, &regular, err) || !likeness_literal(own, is_uniform(work, tensor), &literal, err))
        return false;
    enum descent *descent = &work->lineages[tensor].descent;
    if (*descent != DESCENT_FOLDED && (regular || literal)) return regular || blame_followed(work, tensor, err);
    if (regular) *descent = DESCENT_WRITTEN; /* from a buffer of positions, unless its values show otherwise */
    *work->end++ = (struct suspect){tensor};
    return true;
}

static bool may_be_folded(const struct inquiry *work, const struct suspect *suspect) {
    return work->lineages[suspect->tensor].descent > DESCENT_NAMED;
}

/* Clears a suspect that follows a parameter which the model does not hold. With `taken`, any odds will do, but each
 * parameter serves once. */
static bool clear_by_likeness(struct inquiry *work, struct suspect *suspect, bool taken[], struct error *err) {
    const struct stored *own = tensor_at(work, suspect->tensor);
    for (int first_axis = 0; first_axis < 2; first_axis++)
        for (int i = 0; !suspect->cleared && i < work->parameter_count; i++) {
            double odds;
            if (is_linked(work, i) || (taken && (taken[i] || !dtype_is_real(work->parameters[i].dtype)))) continue;
            if (!likeness_follows(own, parameter_at(work, i), first_axis, &odds, err)) return false;
            if (!(suspect->cleared = odds >= (taken ? 1 : CONVINCING_ODDS))) continue;
            if (taken) taken[i] = true;
            blame(work, i, suspect->tensor);
        }
    return true;
}

/* A folded BatchNorm leaves scaled filters and a bias, or a scale and a shift. Its vectors follow no one parameter, so
 * they are cleared if there are no more of them than that explains. */
static void clear_batch_norms(struct inquiry *work) {
    for (struct suspect *each = work->suspects; each < work->end; each++) {
        struct shape shape = shape_without_ones(&tensor_at(work, each->tensor)->shape);
        if (work->lineages[each->tensor].descent != DESCENT_WRITTEN && each->cleared == (shape.rank > 1))
            each->channels = shape.rank ? shape.dim[0] : 1;
    }
    for (struct suspect *each = work->suspects; each < work->end; each++) {
        if (each->cleared || !each->channels) continue;
        int room = 0;
        for (int i = 0; i < work->parameter_count; i++)
            if (work->parameters[i].fate == FATE_FIXED && name_ends_in(work->parameters[i].name, "running_var"))
                room += 2 * (shape_elements(&work->parameters[i].shape) == each->channels);
        for (const struct suspect *other = work->suspects; other < work->end; other++)
            room -= other->channels == each->channels;
        each->cleared = room >= 0;
    }
}

static int number_of(const struct inquiry *work, const struct stored *tensor) {
    return (int)(tensor - tensor_at(work, 0));
}

/* Clears those that were pieced together from parameters which the model does not hold, as an LSTM's gates are. */
static bool clear_copies(struct inquiry *work, struct error *err) {
    struct copies copies = {0};
    bool ok = true;
    for (struct suspect *each = work->suspects; ok && each < work->end; each++)
        ok = each->cleared || !may_be_folded(work, each) || copies_add(&copies, tensor_at(work, each->tensor), err);
    for (int i = 0; ok && i < work->parameter_count; i++) {
        const struct stored *copy = NULL;
        ok = is_linked(work, i) || copies_search(&copies, parameter_at(work, i), &copy, err);
        if (ok && copy) blame(work, i, number_of(work, copy));
    }
    for (struct suspect *each = work->suspects; each < work->end; each++)
        each->cleared |= copies_explain(&copies, tensor_at(work, each->tensor));
    pool_free(&copies.pool);
    return ok;
}

/* Clears the excerpts of a linked matrix, at the cost of that matrix alone. */
static bool clear_excerpts(struct inquiry *work, struct error *err) {
    struct excerpts excerpts = {0};
    bool ok = true;
    for (struct suspect *each = work->suspects; ok && each < work->end; each++)
        if (!each->cleared && (!may_be_folded(work, each) || shape_elements(&tensor_at(work, each->tensor)->shape) > 1))
            ok = excerpts_add(&excerpts, tensor_at(work, each->tensor), err);
    for (int i = 0; ok && i < work->parameter_count; i++) {
        const struct stored *excerpt = NULL;
        ok = !is_linked(work, i) || excerpts_search(&excerpts, parameter_at(work, i), &excerpt, err);
        if (ok && excerpt) blame(work, i, number_of(work, excerpt));
    }
    for (struct suspect *each = work->suspects; each < work->end; each++)
        each->cleared |= excerpts_explain(&excerpts, tensor_at(work, each->tensor));
    pool_free(&excerpts.pool);
    return ok;
}

/* Zeros come only from untrained weights, though. Returns whether no more can be blamed. */
static bool blame_all(struct inquiry *work, int tensor) {
    const struct lesson *lesson = work->study->lesson;
    bool zeros = is_uniform(work, tensor) && !work->study->origin->contents[tensor].first;
    for (int i = 0; zeros && i < lesson->link_count; i++)
        if (is_uniform(work, lesson->links[i].tensor)) blame(work, lesson->links[i].parameter, tensor);
    for (int i = 0; !zeros && i < work->parameter_count; i++)
        if (dtype_is_real(work->parameters[i].dtype)) blame(work, i, tensor);
    return !zeros;
}

static bool try_suspects(struct inquiry *work, struct error *err) {
    bool *taken = POOL_NEW(&work->study->pool, bool, work->parameter_count + 1);
    if (!taken) return error_no_memory(err);
    for (struct suspect *each = work->suspects; each < work->end; each++)
        if (work->lineages[each->tensor].descent != DESCENT_WRITTEN && !clear_by_likeness(work, each, NULL, err))
            return false;
    clear_batch_norms(work);
    if (!clear_copies(work, err) || !clear_excerpts(work, err)) return false;
    for (struct suspect *each = work->suspects; each < work->end; each++) {
        if (each->cleared) continue;
        bool ok = may_be_folded(work, each)
                      ? clear_by_likeness(work, each, taken, err)
                      : blame_followed(work, each->tensor, err); /* `w.data` is traced as a literal */
        if (!ok) return false;
        if (may_be_folded(work, each) && !each->cleared && blame_all(work, each->tensor)) break;
    }
    return true;
}

bool study_constants(struct study *study, struct error *err) {
    const struct origin *origin = study->origin;
    struct inquiry work = {study, study->lesson->parameters, study->lesson->parameter_count,
                           POOL_NEW(&study->pool, struct lineage, origin->tensor_count + 1),
                           POOL_NEW(&study->pool, struct suspect, origin->tensor_count + 1)};
    if (!work.lineages || !(work.end = work.suspects)) return error_no_memory(err);
    for (const struct origin_file *file = origin->files; file < origin->files + origin->file_count; file++)
        if (!model_file_lineages(file->file, &study->pool, work.lineages + file->first_tensor))
            return error_no_memory(err);
    for (int i = 0; i < origin->tensor_count; i++) {
        bool traced = work.lineages[i].descent == DESCENT_TRACED;
        if (traced && study_covers(study, i) && !blame_sources(&work, i, err)) return false;
        if (!traced && is_constant(study, i) && !examine(&work, i, err)) return false;
    }
    return try_suspects(&work, err);
}
