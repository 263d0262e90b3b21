/* engine/import/format.h: what the reader of one format gives, and what it is given. */
#pragma once
#include "engine/import/lineage.h"

struct model_file {
    const struct format *format;
    struct pool pool;           /* owns everything below */
    struct open_file **sources; /* the model's own file comes first */
    struct stored *tensors;
    int source_count, tensor_count;
    struct digest_table sources_by_path;
    size_t table_bytes;    /* read by model_file_add */
    const void *structure; /* the format's own */
    struct text_list jobs;
};

/* One graph in the making. */
struct order {
    const struct model_file *file;
    const struct stored *const *overrides;
    const struct cut *cut;
    const struct graph *probe; /* its outputs are the cut's inputs */
    struct port_notes *notes;
    struct graph *graph;
};

struct format {
    const char *platform;
    /* Reads sources[0], fills in `structure` and `jobs`, and gives each tensor to model_file_add. */
    bool (*open)(struct model_file *file, const struct seeding *seeding, struct error *err);
    /* Changes nothing in the file. Failures go to the graph. */
    void (*build)(const struct order *order);
    struct digest (*digest)(const struct model_file *file);
    void (*close)(struct model_file *file); /* optional; it follows a failed `open` too */
    bool (*lineages)(const struct model_file *file, struct pool *pool, struct lineage out[]); /* if it is ever folded */
};

extern const struct format onnx_format, oneflow_saved_model_format, oneflow_job_format, oneflow_mlir_format;
/* The largest table of positions or flags that is followed by value. */
enum { LARGEST_TABLE = 1 << 16 };

/* Picks a reader by the file's first bytes, or says what the file is instead. */
MUST_USE bool format_detect(const struct open_file *source, const struct format **out, struct error *err);
/* Opens a file that the model names, once. It must lie in or under the model's own folder. */
MUST_USE bool model_file_source(struct model_file *file, const char *relative, const struct open_file **out,
                                struct error *err);
/* Closes a source early, as a model may have more than a process can hold open. Its tensors are then read by path. */
void model_file_close_source(struct model_file *file, const struct open_file *source);
/* Declares the cut's input number `index`, with the type and shape that the whole graph gives that blob. */
struct node *order_cut_input(const struct order *order, int index);
/* Copies the note. */
void order_note(const struct order *order, struct port_note note);
/* Lists a tensor, and reads it if a graph may need it by value. */
MUST_USE bool model_file_add(struct model_file *file, struct stored stored, struct error *err);
/* Adds stored tensor `index`, or its stand-in, as a variable. FP16 and BF16 become FP32. */
struct node *model_file_variable(const struct model_file *file, const struct stored *const overrides[], int index,
                                 struct graph *graph);
/* The type in which values of `dtype` are computed. */
static inline enum dtype dtype_widened(enum dtype dtype) { return dtype_is_half(dtype) ? DTYPE_F32 : dtype; }
/* Whether Git LFS has left its stand-in where the file should be. */
bool is_lfs_pointer(const struct open_file *source);
