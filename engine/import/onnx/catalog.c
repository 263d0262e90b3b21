#include "engine/import/onnx/catalog.h"
#include <stdio.h>
#include <string.h>

const struct onnx_family onnx_families[] = {
#define X(name, domain) {domain, onnx_##name##_operators},
    ONNX_FAMILIES(X)
#undef X
        {0}};

static struct digest key_of(const char *domain, const char *name, const char *overload) {
    struct digest key = digest_of_text(name);
    if (onnx_domain(domain)[0] || overload[0]) {
        digest_add_text(&key, onnx_domain(domain));
        digest_add_text(&key, overload);
    }
    return key;
}

static struct digest node_key(const Onnx__Node *node) { return key_of(node->domain, node->op_type, node->overload); }

bool catalog_fill(struct catalog *catalog, const Onnx__Model *model) {
    *catalog = (struct catalog){model};
    for (const struct onnx_family *family = onnx_families; family->operators; family++)
        for (const struct onnx_operator *row = family->operators; row->name; row++)
            if (!digest_table_put(&catalog->operators, key_of(family->domain, row->name, ""), (void *)row))
                return false;
    for (size_t i = 0; i < model->n_functions; i++) {
        Onnx__Function *function = model->functions[i];
        struct digest key = key_of(function->domain, function->name, function->overload);
        if (!digest_table_put(&catalog->functions, key, function)) return false;
    }
    return true;
}

void catalog_free(struct catalog *catalog) {
    digest_table_free(&catalog->operators);
    digest_table_free(&catalog->functions);
}

const struct onnx_operator *catalog_operator(const struct catalog *catalog, const Onnx__Node *node) {
    return digest_table_find(&catalog->operators, node_key(node));
}

const struct onnx_operator *catalog_standard(const struct catalog *catalog, const char *name) {
    return digest_table_find(&catalog->operators, key_of("", name, ""));
}

const Onnx__Function *catalog_function(const struct catalog *catalog, const Onnx__Node *node) {
    return catalog->functions.count ? digest_table_find(&catalog->functions, node_key(node)) : NULL;
}

struct survey {
    const struct catalog *catalog;
    struct digest_table seen;
    char names[800];
    int named, unnamed;
};

static void survey_nodes(struct survey *survey, Onnx__Node *const nodes[], size_t count) {
    for (size_t i = 0; i < count; i++) {
        Onnx__Node *node = nodes[i];
        for (size_t j = 0; j < node->n_attribute; j++)
            if (node->attribute[j]->g) survey_nodes(survey, node->attribute[j]->g->node, node->attribute[j]->g->n_node);
        if (catalog_operator(survey->catalog, node) || catalog_function(survey->catalog, node) ||
            digest_table_find(&survey->seen, node_key(node)) || !digest_table_put(&survey->seen, node_key(node), node))
            continue;
        enum { LONGEST = 2 + 40 + 1 + 60 };
        size_t used = strlen(survey->names);
        const char *domain = onnx_domain(node->domain);
        if (used + LONGEST < sizeof survey->names)
            snprintf(survey->names + used, sizeof survey->names - used, "%s%.40s%s%.60s", survey->named++ ? ", " : "",
                     domain, domain[0] ? "." : "", node->op_type);
        else
            survey->unnamed++;
    }
}

bool catalog_covers_model(const struct catalog *catalog, struct error *err) {
    const Onnx__Model *model = catalog->model;
    struct survey survey = {catalog};
    survey_nodes(&survey, model->graph->node, model->graph->n_node);
    for (size_t i = 0; i < model->n_functions; i++)
        survey_nodes(&survey, model->functions[i]->node, model->functions[i]->n_node);
    digest_table_free(&survey.seen);
    if (survey.unnamed)
        return error_set(err, ERR_UNSUPPORTED, "unsupported ops: %s and %d more", survey.names, survey.unnamed);
    return !survey.named ||
           error_set(err, ERR_UNSUPPORTED, "unsupported op%s: %s", survey.named > 1 ? "s" : "", survey.names);
}
