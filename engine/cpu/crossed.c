#include "engine/cpu/crossed.h"
#include <math.h>
#include <stdlib.h>

enum {
    /* How far the root mean square of a column, or of a row of a panel, may lie from the whole matrix's. */
    WIDEST_SPREAD = 16,
    /* How far a column's geometric mean may lie below that, which zeros and tiny weights pull down. */
    WIDEST_EXPONENT_GAP = 3,
    /* Integers have fewer bits below their root mean square, and trained weights have more, even those from BF16. */
    MOST_COARSE_BITS = 16,
};

/* Within these mean squares nothing overflows, and nothing that matters underflows. NaN is outside. */
static bool is_moderate(double mean_square) { return mean_square > 0x1p-60 && mean_square < 0x1p60; }

bool crossed_repays(const struct isa *isa, int64_t depth, int64_t columns) {
    return MIN(depth, columns) >= CROSSED_SMALLEST_SIDE && isa->has_spare_adders();
}

size_t crossed_notes_bytes(int64_t columns) { return sizeof(float) * (size_t)(crossed_level_index(columns) + 1); }

static bool is_even(const struct panel_survey *survey, int64_t columns, float mean_square) {
    const float spread = WIDEST_SPREAD * WIDEST_SPREAD;
    bool even = is_moderate(mean_square) && survey->least_row * spread >= mean_square;
    for (int i = 0; even && i < columns; i++) {
        const float own = survey->squares[i];
        /* An exponent is the logarithm rounded down, which loses a half on average. */
        even = own * spread >= mean_square && own <= mean_square * spread &&
               survey->exponents[i] + 0.5F + WIDEST_EXPONENT_GAP >= log2f(own) / 2;
    }
    return even;
}

/* The power of two that is nearest in ratio. */
static float nearest_power(float value) {
    union {
        float real;
        uint32_t bits;
    } power = {value * (float)M_SQRT2};
    power.bits &= 0x7f800000;
    return power.real;
}

/* Whether the weights are integers, or would be if scaled by a power of two. Plain sums of those can be exact, and
 * MatMulInteger counts on it. Other panels are told by their first few weights. */
static bool is_coarse(const float *panel, int64_t count, float level) {
    const float scale = (1 << MOST_COARSE_BITS) / nearest_power(level);
    for (int64_t i = 0; i < count; i++)
        if (panel[i] * scale != truncf(panel[i] * scale)) return false;
    return true;
}

bool crossed_write_notes(const struct isa *isa, float *notes, const float *panels, int64_t depth, int64_t columns,
                         struct error *err) {
    const int64_t count = CEIL_DIV(columns, CROSSED_PANEL);
    struct panel_survey *surveys = malloc(sizeof *surveys * (size_t)count);
    if (!surveys) return error_no_memory(err);
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        isa->survey_panel(&surveys[i], notes + i * CROSSED_PANEL, panels + i * CROSSED_PANEL * depth, depth,
                          MIN(columns - i * CROSSED_PANEL, CROSSED_PANEL));
        for (int column = 0; column < CROSSED_PANEL; column++) squares += surveys[i].squares[column];
    }
    const float mean_square = (float)(squares / (double)columns), level = sqrtf(mean_square);
    notes[crossed_level_index(columns)] = 0;
    for (int64_t first = 0; first < columns; first += CROSSED_PANEL) {
        const int64_t width = MIN(columns - first, CROSSED_PANEL);
        if (is_even(&surveys[first / CROSSED_PANEL], width, mean_square) &&
            !is_coarse(panels + first * depth, depth * ROUND_UP(width, isa->lanes), level))
            notes[crossed_level_index(columns)] = level;
        else
            notes[first] = NAN;
    }
    free(surveys);
    return true;
}

/* A block's prepared form has a crossed_row for each row, and then their elements, tile by tile. */
static size_t header_bytes(int64_t rows) { return ROUND_UP((size_t)rows * sizeof(struct crossed_row), 64); }

size_t crossed_left_bytes(int64_t rows, int64_t depth) {
    return header_bytes(rows) + sizeof(float) * (size_t)(rows * ROUND_UP(depth, CROSSED_CHUNK));
}

static float *tile_elements(const struct crossed_row *left, const struct gemm *block, int64_t first_row) {
    return (float *)((char *)left + header_bytes(block->rows)) + first_row * ROUND_UP(block->depth, CROSSED_CHUNK);
}

/* A tall tile takes half a panel at a time. Alone it would fetch each half from memory, so there are at least two. */
int64_t crossed_tiles(int64_t rows) { return rows <= CROSSED_WIDE_ROWS ? 1 : MAX(CEIL_DIV(rows, CROSSED_ROWS), 2); }

static struct crossed_row judge_row(const struct isa *isa, const float *row, int64_t depth, float level) {
    struct row_survey survey;
    isa->survey_row(&survey, row, depth);
    if (survey.magnitudes == 0) return (struct crossed_row){0}; /* an `unscale` of 0 leaves just the bias */
    const float mean_square = survey.squares / (float)depth;
    const bool is_dominated = survey.magnitudes * survey.magnitudes < CROSSED_FEWEST_TERMS * survey.squares;
    if (!is_moderate(mean_square) || is_dominated) return (struct crossed_row){.is_plain = true};
    const float scale = nearest_power(level / sqrtf(mean_square));
    return (struct crossed_row){survey.offset * scale * scale, 1 / scale};
}

void crossed_prepare(const struct isa *isa, void *space, const struct gemm *block, int64_t tile, float level) {
    struct crossed_row *left = space;
    const int64_t tiles = crossed_tiles(block->rows), first = block->rows * tile / tiles,
                  end = block->rows * (tile + 1) / tiles;
    for (int64_t row = first; row < end; row++)
        left[row] = judge_row(isa, block->a + row * block->a_stride, block->depth, level);
    for (int64_t row = first; row < end; row++)
        isa->place_row(tile_elements(left, block, first) + (row - first) * CROSSED_CHUNK, (end - first) * CROSSED_CHUNK,
                       block->a + row * block->a_stride, block->depth, left[row].unscale ? 1 / left[row].unscale : 0);
}

static void cross_panel(const struct isa *isa, const struct crossed_row *left, const struct gemm *panel,
                        const float *offsets) {
    const int64_t tiles = crossed_tiles(panel->rows);
    const int64_t pass = tiles > 1 ? ROUND_UP(pass_depth(panel->depth), CROSSED_CHUNK) : panel->depth;
    const int64_t half_step_bytes = CROSSED_STEP * CROSSED_PANEL / 2 * (int64_t)sizeof(float);
    struct crossed_tile tile = {panel, offsets, left,
                                .ahead_step = panel->streams ? CEIL_DIV(half_step_bytes, tiles) : 0};
    for (; tile.first < panel->depth; tile.first = tile.end) {
        tile.end = MIN(tile.first + pass, panel->depth);
        tile.ahead = (const char *)(panel->b + (panel->streams ? tile.end : tile.first) * CROSSED_PANEL);
        tile.row = 0;
        for (int64_t i = 0, end; i < tiles; i++, tile.row = end) {
            end = panel->rows * (i + 1) / tiles;
            tile.a = tile_elements(left, panel, tile.row);
            isa->multiply_crossed(&tile, end - tile.row);
        }
    }
    if (activation_is_formula(panel->activation))
        isa->activate(panel->activation, panel->out, panel->rows, panel->columns, panel->out_stride);
}

static void redo_plain_rows(const struct isa *isa, const struct crossed_row *left, const struct gemm *panel) {
    for (int64_t first = 0, end; first < panel->rows; first = end + 1) {
        for (end = first; end < panel->rows && left[end].is_plain;) end++;
        if (end == first) continue;
        struct gemm run = *panel;
        run.rows = end - first, run.streams = false;
        run.a += first * run.a_stride, run.out += first * run.out_stride;
        if (run.residual) run.residual += first * run.out_stride;
        isa->multiply(&run);
    }
}

void crossed_multiply(const struct isa *isa, const void *space, const struct gemm *block, const float *offsets) {
    const struct crossed_row *left = space;
    int64_t plain_count = 0;
    for (int64_t row = 0; row < block->rows; row++) plain_count += left[row].is_plain;
    if (plain_count == block->rows) {
        isa->multiply(block);
        return;
    }
    for (int64_t column = 0; column < block->columns; column += CROSSED_PANEL) {
        struct gemm panel = *block;
        panel.columns = MIN(CROSSED_PANEL, block->columns - column);
        panel.b += column * block->depth, panel.out += column;
        if (panel.bias) panel.bias += column;
        if (panel.residual) panel.residual += column;
        if (isnan(offsets[column])) {
            isa->multiply(&panel);
            continue;
        }
        cross_panel(isa, left, &panel, offsets + column);
        if (plain_count) redo_plain_rows(isa, left, &panel);
    }
}
