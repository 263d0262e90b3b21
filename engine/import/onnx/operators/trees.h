/* engine/import/onnx/operators/trees.h: decision trees, which ONNX spells as parallel lists of attributes. */
#pragma once
#include "engine/import/onnx/step.h"

#define TREE_ATTRIBUTES                                                                        \
    "nodes_treeids nodes_nodeids nodes_featureids nodes_modes nodes_values nodes_truenodeids " \
    "nodes_falsenodeids nodes_missing_value_tracks_true nodes_hitrates base_values post_transform "

/* FP64 [rows, targets]: what the trees' leaves add up to, for x [rows, features]. The attributes that list the votes
 * have names that begin with `prefix`. */
struct node *sum_of_trees(const struct step *step, struct node *x, const char *prefix, int64_t targets,
                          int64_t *tree_count);
