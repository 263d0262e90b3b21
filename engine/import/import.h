/* engine/import/import.h: a model file, in any format that Hearth reads, as a graph and a list of stored tensors. */
#pragma once
#include "engine/base/stored.h"
#include "engine/graph/graph.h"
#include "engine/import/choices.h"

/* It holds the model's structure and its small tensors in memory, and any thread may build from it. */
struct model_file;

/* Parses all but the large tensors' bytes, which it only finds. `seeding` may be NULL. */
MUST_USE bool model_file_open(const char *path, const struct seeding *seeding, struct model_file **out,
                              struct error *err);
/* Opens a further file of the same model, which must lie in or under the folder of `first`. */
MUST_USE bool model_file_open_beside(struct model_file *first, const char *relative, const struct seeding *seeding,
                                     struct model_file **out, struct error *err);
/* Accepts NULL. */
void model_file_close(struct model_file *file);
/* The V2 protocol's `platform`, as a literal. */
const char *model_file_platform(const struct model_file *file);
/* Covers the model's ops, attributes and wiring, and not its stored tensors or how Hearth lowers it. */
struct digest model_file_digest(const struct model_file *file);
const struct stored *model_file_tensors(const struct model_file *file, int *count);
/* The names of the jobs that the file defines. The first is its default, and there is always one. */
struct text_list model_file_jobs(const struct model_file *file);
/* Closes the files, after which large tensors cannot be read, but graphs can still be built. */
void model_file_detach(struct model_file *file);

/* Lowers the model to primitives; unsupported ops are all named in one error. `overrides` is NULL, or has for each
 * stored tensor NULL or a stand-in, whose shape may differ: that is how an embedding table grows. Of a stand-in larger
 * than SMALL_TENSOR only the shape is used, so it is never pinned, as a large `unnamed` table of integers otherwise is.
 */
MUST_USE bool model_file_build(const struct model_file *file, const struct stored *const overrides[],
                               struct graph **out, struct error *err);

/* What clients know of an input or output, beyond what its graph says. */
struct port_note {
    const char *name, *alias; /* the second may be NULL */
    bool is_input, unused;    /* an input that no output needs is not in the graph, and has: */
    enum dtype dtype;
    struct shape shape; /* -1 where it is free */
};
struct port_notes {
    struct pool *pool; /* the caller's, which takes the rest */
    struct port_note *items;
    int count;
};
/* As model_file_build, for any job. `notes` may be NULL. */
MUST_USE bool model_file_build_cut(const struct model_file *file, const struct cut *cut,
                                   const struct stored *const overrides[], struct port_notes *notes, struct graph **out,
                                   struct error *err);
