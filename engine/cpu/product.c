#include "engine/cpu/product.h"
#include "engine/cpu/crossed.h"
#include "engine/cpu/feed.h"

enum { /* The rows of a block whose right matrix is already in cache fit beside it in the first level. */
       NEAR_FLOATS = 4096,
       /* A right matrix that comes from memory must meet this many rows, for its arrival to be hidden. */
       FEWEST_STREAMING_ROWS = 48,
       FEWEST_OWN_ROWS = 24,
       MOST_GATHERED_FLOATS = 4 << 20,
};

double product_cycles(const struct isa *isa, const struct product *product) {
    /* Under three rows, reading the right matrix is what takes the time. */
    int64_t rows = MAX(product->rows, 3), vectors = CEIL_DIV(product->columns, isa->lanes);
    return (double)product->batches * (double)rows * (double)vectors * (double)(product->depth + 8) / 2;
}

static bool deals_evenly(int64_t items, int threads) { return items * 10 >= ROUND_UP(items, threads) * 9; }

static int64_t tallest_block(const struct product *product) {
    return MIN(CEIL_DIV(CEIL_DIV(product->rows, TILE_ROWS), product->row_blocks) * TILE_ROWS, product->rows);
}

void product_plan(const struct isa *isa, const struct share *share, struct product *product) {
    const int64_t depth = MAX(product->depth, 1), room = cpu_cache_bytes() / 2 / (int64_t)sizeof(float);
    const int64_t tiles = CEIL_DIV(product->rows, TILE_ROWS), batches = product->batches;
    const int64_t wanted = CEIL_DIV(share_items(share, depth > pass_depth(depth) ? 6 : 24), batches);
    product->column_unit = product->rows <= 2 ? MAX(8 * isa->lanes, isa->panel) : isa->panel;
    const int64_t units = CEIL_DIV(product->columns, product->column_unit);

    /* A small right matrix stays in cache while the rows go by. A large one goes by a block of rows that stays. */
    bool stays = panels_floats(isa, depth, product->columns) <= room / 2 && tiles * batches >= 16 * share->threads;
    int64_t rows = stays ? MAX(NEAR_FLOATS / MAX(depth, product->columns), 2 * TILE_ROWS)
                         : MAX(room / pass_depth(depth), FEWEST_STREAMING_ROWS);
    const bool copies_left = product->gathers_left || product->crosses;
    if (copies_left) rows = MIN(rows, MAX(room / depth, FEWEST_STREAMING_ROWS));
    if (copies_left) rows = MIN(rows, MOST_GATHERED_FLOATS / depth);
    int64_t row_blocks = CEIL_DIV(tiles, MAX(CEIL_DIV(rows, TILE_ROWS) + !stays, 1));
    /* With rows of its own, a thread reads what it wrote in the step before. That repays all reading a small matrix. */
    if (batches == 1 && product->rows >= FEWEST_OWN_ROWS * share->threads &&
        panels_floats(isa, depth, product->columns) <= 2 * room)
        row_blocks = MIN(ROUND_UP(row_blocks, share->threads), tiles);
    product->columns_outermost = row_blocks == 1 && !copies_left;
    if (stays) row_blocks = MIN(MAX(row_blocks, wanted), tiles);
    while (row_blocks < tiles && !deals_evenly(batches * row_blocks * units, share->threads)) row_blocks++;
    product->row_blocks = row_blocks;
    product->column_blocks = MIN(CEIL_DIV(wanted, row_blocks), units);
    product->streams = !stays && !product->packs_right;

    const int64_t tallest = tallest_block(product);
    int64_t left = product->gathers_left ? tallest * depth : 0;
    int64_t right = 0;
    if (product->packs_right) {
        int64_t most_units = MAX(room / depth / product->column_unit, 1);
        product->column_blocks = MAX(product->column_blocks, CEIL_DIV(units, most_units));
        product->columns_outermost = true;
        right = panels_floats(isa, depth,
                              MIN(CEIL_DIV(units, product->column_blocks) * product->column_unit, product->columns));
    }
    product->left_bytes = ROUND_UP((size_t)left * sizeof(float), 64);
    product->thread_bytes = product->left_bytes + (size_t)right * sizeof(float);
    if (!product->crosses) return;
    /* Threads that share a block of rows would each prepare all of it, for too few columns to repay that. */
    if (!product->gathers_left && row_blocks < share->threads &&
        product->columns * row_blocks / share->threads < CROSSED_SMALLEST_SIDE) {
        product->shared_tiles = crossed_tiles(tallest);
        product->common_bytes = (size_t)row_blocks * crossed_left_bytes(tallest, depth);
    } else {
        product->thread_bytes += crossed_left_bytes(tallest, depth);
    }
}

struct product_piece product_piece(const struct product *product, int64_t item) {
    const int64_t tiles = CEIL_DIV(product->rows, TILE_ROWS), unit = product->column_unit,
                  units = CEIL_DIV(product->columns, unit);
    const int64_t blocks = product->row_blocks * product->column_blocks, at = item % blocks;
    const int64_t down = product->columns_outermost ? at % product->row_blocks : at / product->column_blocks;
    const int64_t across = product->columns_outermost ? at / product->row_blocks : at % product->column_blocks;
    struct product_piece piece = {.batch = item / blocks,
                                  .row = share_start(tiles, product->row_blocks, down) * TILE_ROWS,
                                  .column = share_start(units, product->column_blocks, across) * unit};
    piece.rows = MIN(share_start(tiles, product->row_blocks, down + 1) * TILE_ROWS, product->rows) - piece.row;
    piece.columns = MIN(share_start(units, product->column_blocks, across + 1) * unit, product->columns) - piece.column;
    return piece;
}

struct multiplication {
    const struct isa *isa;
    const struct product *product;
    const struct factors *factors;
    const float *notes; /* if it is crossed */
    struct execution execution;
};

static void *shared_left(const struct multiplication *job, int64_t row_block) {
    return (char *)job->execution.launch->scratch +
           job->product->common_bytes / (size_t)job->product->row_blocks * (size_t)row_block;
}

static void prepare_shared_tile(const void *context, int64_t item, struct worker *worker) {
    (void)worker;
    const struct multiplication *job = context;
    const struct product *product = job->product;
    const struct product_piece piece = product_piece(product, item / product->shared_tiles * product->column_blocks);
    struct gemm block = job->factors->first;
    block.rows = piece.rows, block.depth = product->depth, block.a += piece.row * block.a_stride;
    if (item % product->shared_tiles < crossed_tiles(block.rows))
        crossed_prepare(job->isa, shared_left(job, item / product->shared_tiles), &block, item % product->shared_tiles,
                        job->notes[crossed_level_index(product->columns)]);
}

static const void *crossed_left(const struct multiplication *job, int64_t item, const struct gemm *block,
                                struct worker *worker) {
    const struct product *product = job->product;
    const int64_t row_block = item / product->column_blocks;
    if (product->shared_tiles) return shared_left(job, row_block);
    void *left = (char *)worker->scratch + product->left_bytes;
    for (int64_t tile = 0; worker->holds[1] != row_block && tile < crossed_tiles(block->rows); tile++)
        crossed_prepare(job->isa, left, block, tile, job->notes[crossed_level_index(product->columns)]);
    worker->holds[1] = row_block;
    return left;
}

static void multiply_block(const void *context, int64_t item, struct worker *worker) {
    const struct multiplication *job = context;
    const struct product *product = job->product;
    const struct factors *factors = job->factors;
    const struct product_piece piece = product_piece(product, item);
    const int64_t batch = piece.batch, row = piece.row, column = piece.column;
    struct gemm block = factors->first;
    if (batch) factors->locate(factors->context, batch, &block);
    block.rows = piece.rows, block.columns = piece.columns, block.depth = product->depth;
    block.streams = product->streams;
    if (product->gathers_left) {
        int64_t key = batch * product->rows + row;
        if (worker->holds[0] != key && block.depth)
            factors->gather(factors->context, block.a, row, block.rows, worker->scratch);
        worker->holds[0] = key;
        block.a = worker->scratch, block.a_stride = block.depth;
    } else if (job->execution.step->runs_source) {
        block.a = feed_read(job->execution.step, job->execution.launch, worker, row * block.depth,
                            (row + block.rows) * block.depth);
    } else {
        block.a += row * block.a_stride;
    }
    if (product->packs_right) {
        float *packed = (float *)((char *)worker->scratch + product->left_bytes);
        int64_t key = batch * product->columns + column;
        struct matrix right = {block.b + column * factors->b_column_stride, block.depth, block.columns,
                               factors->b_row_stride, factors->b_column_stride};
        if (worker->holds[1] != key) panels_pack(job->isa, packed, &right);
        worker->holds[1] = key;
        block.b = packed;
    } else {
        block.b += column * block.depth;
    }
    block.bias = optional_at(block.bias, column);
    block.residual = optional_at(block.residual, row * block.out_stride + column);
    block.out += row * block.out_stride + column;
    if (job->notes)
        crossed_multiply(job->isa, crossed_left(job, item, &block, worker), &block, job->notes + column);
    else
        job->isa->multiply(&block);
}

void product_accept_feed(struct step *step, const struct product *product) {
    if (!product->gathers_left && !product->shared_tiles && product->column_blocks == 1)
        feed_accept(step, tallest_block(product) * product->depth);
}

bool product_can_make_rows(const struct product *product) {
    return product->batches == 1 && !product->streams && !product->packs_right && !product->crosses;
}

void product_make_rows(const struct step *step, const struct product *product, const struct factors *factors,
                       int64_t first, int64_t end, float *out, void *scratch) {
    const int64_t parts = CEIL_DIV(end - first, tallest_block(product));
    for (int64_t part = 0; part < parts; part++) {
        const int64_t row = first + share_start(end - first, parts, part);
        struct gemm block = factors->first;
        block.rows = first + share_start(end - first, parts, part + 1) - row, block.columns = product->columns,
        block.depth = product->depth;
        if (product->gathers_left) {
            if (block.depth) factors->gather(factors->context, block.a, row, block.rows, scratch);
            block.a = scratch, block.a_stride = block.depth;
        } else {
            block.a += row * block.a_stride;
        }
        block.residual = optional_at(block.residual, row * block.out_stride);
        block.out = out + (row - first) * block.out_stride;
        isa_of(step->task)->multiply(&block);
    }
}

void product_run(const struct step *step, const struct launch *launch, const struct product *product,
                 const struct factors *factors) {
    struct multiplication job = {isa_of(step->task), product, factors, .execution = {step, launch}};
    if (product->crosses) job.notes = factors->first.b + panels_floats(job.isa, product->depth, product->columns);
    if (job.notes && job.notes[crossed_level_index(product->columns)] == 0) job.notes = NULL;
    if (job.notes && product->shared_tiles)
        team_run(step, launch, prepare_shared_tile, &job, product->row_blocks * product->shared_tiles);
    team_run(step, launch, multiply_block, &job, product_pieces(product));
}
