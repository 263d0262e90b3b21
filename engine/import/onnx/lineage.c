/* PyTorch's default exporter notes what each folded tensor came from. Its TorchScript exporter writes a Constant node
 * for what the code spells, and an initializer called onnx::* for what it folds from parameters. Optimisers drop the
 * notes, and turn those nodes into initializers. */
#include "engine/import/onnx/lineage.h"
#include "engine/import/compose.h"
#include "engine/import/onnx/tensors.h"
#include <string.h>

#define FOLDED_FROM "pkg.onnxscript.optimizer.folded_from"
#define ORIGINAL_NAME "pkg.torch.onnx.original_node_name"
#define MATCHES(name, ...) name_matches_any(name, (const char *const[]){__VA_ARGS__, NULL})

struct survey {
    const struct model_file *file;
    struct pool *pool;
    struct lineage *lineages;
    struct digest_table notes;     /* by the value's name */
    struct digest_table quantised; /* the names that have a *_zero_point */
    bool is_torchscript;           /* and no optimiser has been over it */
};

static const char *find_note(const struct survey *survey, const char *name, const char *key) {
    const Onnx__Notes *notes = digest_table_find(&survey->notes, digest_of_text(name));
    for (size_t i = 0; notes && i < notes->n_metadata_props; i++)
        if (!strcmp(notes->metadata_props[i]->key, key)) return notes->metadata_props[i]->value;
    return NULL;
}

/* An op's result is named after it, and perhaps numbered. These are the ops that can leave a tensor as it was. */
static bool is_arithmetic(const char *name) {
    char op[16] = "";
    size_t length = strlen(name);
    while (length && strchr("_0123456789", name[length - 1])) length--;
    if (length < sizeof op) memcpy(op, name, length);
    return *op && word_position("add sub mul div pow matmul mm abs relu round clamp clamp_min clamp_max clip hardtanh "
                                "maximum minimum where masked_fill nan_to_num renorm tril triu",
                                op) >= 0;
}

/* `list` is as Python prints one of strings. The values called val_* lie within the lowering of one op. */
static bool read_sources(struct pool *pool, const char *list, struct lineage *lineage) {
    struct text_list *sources = &lineage->sources;
    for (const char *open, *close; (open = strpbrk(list, "'\"")) && (close = strchr(open + 1, *open));
         list = close + 1) {
        const char *name = pool_format(pool, "%.*s", (int)(close - open - 1), open + 1);
        if (!name) return false;
        lineage->has_arithmetic |= is_arithmetic(name);
        if (!MATCHES(name, "val_[0-9]*") && !POOL_APPEND(pool, sources->items, sources->count, name)) return false;
    }
    return true;
}

static struct digest stem_of(const char *name, const char *suffix) {
    return digest_of(name, strlen(name) - strlen(suffix));
}

static bool is_quantiser(const struct survey *survey, const char *name) {
    return MATCHES(name, "*_scale") && digest_table_find(&survey->quantised, stem_of(name, "_scale"));
}

static enum descent descent_of(const struct survey *survey, const struct stored *stored, bool is_node) {
    const char *name = stored->name;
    if (find_note(survey, name, FOLDED_FROM)) return DESCENT_TRACED;
    if (find_note(survey, name, ORIGINAL_NAME)) return DESCENT_NAMED;
    /* Even without notes, the default exporter's names tell a Python number from the result of an op. */
    if (shape_elements(&stored->shape) == 1 && MATCHES(name, "val_[0-9]*", "scalar_tensor*")) return DESCENT_WRITTEN;
    if (is_node) return survey->notes.count ? DESCENT_UNKNOWN : DESCENT_WRITTEN;
    if (MATCHES(name, "*/Constant_*output_0")) return DESCENT_WRITTEN;
    /* A quantised weight's scale has no source that the weight itself lacks. */
    if (is_quantiser(survey, name)) return DESCENT_TRACED;
    if (MATCHES(name, "onnx::*")) return survey->is_torchscript ? DESCENT_FOLDED : DESCENT_UNKNOWN;
    return MATCHES(name, "*.[a-zA-Z_]*") && !MATCHES(name, "*/*", "*Fusion*") ? DESCENT_NAMED : DESCENT_UNKNOWN;
}

static bool survey_tensor(struct survey *survey, const Onnx__Tensor *tensor, bool is_node) {
    if (!tensor || !tensor->has_stored) return true;
    const struct stored *stored = &survey->file->tensors[tensor->stored];
    struct lineage *lineage = &survey->lineages[tensor->stored];
    lineage->descent = descent_of(survey, stored, is_node);
    lineage->is_scaffolding = MATCHES(stored->name, "val_[0-9]*", "*_like*", "new_*");
    const char *list = find_note(survey, stored->name, FOLDED_FROM);
    lineage->has_arithmetic = is_arithmetic(stored->name);
    return !list || read_sources(survey->pool, list, lineage);
}

static bool survey_graph(struct survey *survey, const Onnx__Graph *graph) {
    bool ok = true;
    for (size_t i = 0; ok && i < graph->n_value_info; i++)
        ok = !graph->value_info[i]->n_metadata_props ||
             digest_table_put(&survey->notes, digest_of_text(graph->value_info[i]->name), graph->value_info[i]);
    for (size_t i = 0; ok && i < graph->n_initializer; i++) ok = survey_tensor(survey, graph->initializer[i], false);
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; ok && j < graph->node[i]->n_attribute; j++) {
            const Onnx__Attribute *attribute = graph->node[i]->attribute[j];
            ok = survey_tensor(survey, attribute->t, true) && (!attribute->g || survey_graph(survey, attribute->g));
        }
    return ok;
}

bool onnx_lineages(const struct model_file *file, struct pool *pool, struct lineage out[]) {
    const Onnx__Model *model = file->structure;
    struct survey survey = {file, pool, out, .is_torchscript = !strcmp(model->producer_name, "pytorch")};
    bool ok = true;
    for (size_t i = 0; ok && i < model->graph->n_initializer; i++) {
        char *name = model->graph->initializer[i]->name;
        survey.is_torchscript &= !MATCHES(name, "*Constant*", "ortshared*");
        ok = !MATCHES(name, "*_zero_point") || digest_table_put(&survey.quantised, stem_of(name, "_zero_point"), name);
    }
    ok = ok && survey_graph(&survey, model->graph);
    digest_table_free(&survey.quantised);
    digest_table_free(&survey.notes);
    return ok;
}
