/* server/api/describe.h: a job's inputs and outputs as clients see them, and the pieces of JSON that say so.
 * Each json_t result is a new reference, or NULL when memory runs out. */
#pragma once
#include "config/triton_config.h"
#include "server/codec/json_tree.h"

/* The error lists the names that there are. */
MUST_USE bool find_port(const struct signature *signature, const struct triton_config *config, enum side side,
                        const char *name, int *position, struct error *err);
/* With the shape that config.pbtxt gives it, if any. */
struct port_info shown_port(const struct triton_config *config, enum side side, const struct port_info *port);
/* What Triton would call max_batch_size: above 0 if the first dimension of every input and output is the batch. */
int64_t shown_batch_size(const struct job *job, const struct model_settings *settings);

/* The dimensions from `first` on. */
json_t *describe_shape(const struct shape *shape, int first);
/* {"name", "datatype", "shape"} */
json_t *describe_tensor(const struct port_info *port);
json_t *describe_ports(const struct signature *signature, const struct triton_config *config, enum side side);
