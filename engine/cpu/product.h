/* engine/cpu/product.h: cuts a batch of matrix products into blocks that suit the caches, and shares them out.
 * A product is planned once and then only read. */
#pragma once
#include "engine/cpu/panels.h"

struct product {
    int64_t batches, rows, columns, depth;
    bool gathers_left; /* the left rows are not in memory as the tile wants them */
    bool packs_right;  /* the right matrix is not in panels */
    bool crosses;      /* it has the notes of crossed.h, and there is one batch */
                       /* Set by product_plan: */
    int64_t row_blocks, column_blocks, column_unit;
    bool columns_outermost, streams;
    int64_t shared_tiles; /* in each block of rows, if threads prepare them for each other before they cross them */
    size_t left_bytes, thread_bytes, common_bytes; /* of scratch space */
};

/* The operands of one run. */
struct factors {
    const void *context;
    /* The whole of the first product. Its sizes and `streams` are not read. */
    struct gemm first;
    /* Optional. Moves the block from the first product to another. */
    void (*locate)(const void *context, int64_t batch, struct gemm *block);
    /* With `gathers_left`: writes some rows, packed. `a` is the block's. */
    void (*gather)(const void *context, const float *a, int64_t first, int64_t rows, float *to);
    int64_t b_row_stride, b_column_stride; /* with `packs_right` */
};

double product_cycles(const struct isa *isa, const struct product *product);
void product_plan(const struct isa *isa, const struct share *share, struct product *product);
/* One item of a planned product. */
struct product_piece {
    int64_t batch, row, rows, column, columns;
};
static inline int64_t product_pieces(const struct product *product) {
    return product->batches * product->row_blocks * product->column_blocks;
}
struct product_piece product_piece(const struct product *product, int64_t item);
/* For a planned product whose left matrix is the step's first input, packed: see feed_accept. */
void product_accept_feed(struct step *step, const struct product *product);
/* Whether product_make_rows suits it: its right matrix stays in the cache. */
bool product_can_make_rows(const struct product *product);
/* Writes some whole rows at `out`, on this thread, with `thread_bytes` of scratch space. */
void product_make_rows(const struct step *step, const struct product *product, const struct factors *factors,
                       int64_t first, int64_t end, float *out, void *scratch);
void product_run(const struct step *step, const struct launch *launch, const struct product *product,
                 const struct factors *factors);
