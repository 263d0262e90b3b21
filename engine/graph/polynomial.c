/* Interns polynomials in normal form, and adds and multiplies them. */
#include "engine/graph/polynomial.h"
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 400, MAX_EXPRESSIONS = 1 << 20 };

struct dims *dims_create(void) {
    return calloc(1, sizeof(struct dims));
}

void dims_destroy(struct dims *dims) {
    if (!dims) return;
    digest_table_free(&dims->known);
    pool_free(&dims->pool);
    free(dims);
}

bool dims_failed(const struct dims *dims) { return dims->failure != ERR_NONE; }
bool dims_starved(const struct dims *dims) { return dims->failure == ERR_NO_MEMORY; }
int dims_symbol_count(const struct dims *dims) { return dims->symbol_count; }

static int64_t give_up(struct dims *dims, enum error_code cause) {
    if (!dims->failure) dims->failure = cause;
    return 1;
}

static int64_t saturating_multiply(int64_t a, int64_t b) {
    int64_t product;
    if (__builtin_mul_overflow(a, b, &product)) return (a < 0) == (b < 0) ? DIM_LIMIT : -DIM_LIMIT;
    return dim_number(product);
}

int64_t floor_divide(int64_t a, int64_t b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }

struct traits traits_of(const struct dims *dims, int64_t dim) {
    if (!dim_is_number(dim)) return expression_of(dims, dim)->traits;
    return (struct traits){.range = {dim, dim}, .digest = digest_of(&dim, sizeof dim)};
}

const struct atom *atom_of(const struct dims *dims, int64_t dim) {
    if (dim_is_number(dim)) return NULL;
    const struct atom *atom = &dims->atoms[expression_of(dims, dim)->term[0].factor[0]];
    return atom->self == dim ? atom : NULL;
}

void polynomial_of(const struct dims *dims, int64_t dim, struct polynomial *out) {
    if (dim_is_number(dim)) {
        out->count = dim != 0;
        out->term[0] = (struct term){.coefficient = dim};
        return;
    }
    const struct expression *expression = expression_of(dims, dim);
    out->count = expression->count;
    memcpy(out->term, expression->term, (size_t)out->count * sizeof out->term[0]);
}

static int64_t intern(struct dims *dims, const struct term terms[], int count, const struct traits *traits) {
    struct expression *expression = digest_table_find(&dims->known, traits->digest);
    if (expression) return expression->dim;
    if (traits->depth > MAX_DEPTH || dims->expression_count == MAX_EXPRESSIONS) return give_up(dims, ERR_UNSUPPORTED);
    expression = pool_allocate(&dims->pool, 1, sizeof *expression + (size_t)count * sizeof terms[0]);
    if (!expression) return give_up(dims, ERR_NO_MEMORY);
    *expression = (struct expression){DIM_LIMIT + 1 + dims->expression_count, *traits, count};
    memcpy(expression->term, terms, (size_t)count * sizeof terms[0]);
    bool kept = POOL_APPEND(&dims->pool, dims->expressions, dims->expression_count, expression) &&
                digest_table_put(&dims->known, traits->digest, expression);
    return kept ? expression->dim : give_up(dims, ERR_NO_MEMORY);
}

static struct interval interval_product(struct interval a, struct interval b) {
    int64_t corners[] = {saturating_multiply(a.low, b.low), saturating_multiply(a.low, b.high),
                         saturating_multiply(a.high, b.low), saturating_multiply(a.high, b.high)};
    return (struct interval){MIN(MIN(corners[0], corners[1]), MIN(corners[2], corners[3])),
                             MAX(MAX(corners[0], corners[1]), MAX(corners[2], corners[3]))};
}

/* A bound that has saturated stands for no bound at all, so nothing may be taken from it. */
static struct interval interval_sum(struct interval a, struct interval b) {
    return (struct interval){MIN(a.low, b.low) == -DIM_LIMIT ? -DIM_LIMIT : saturating_add(a.low, b.low),
                             MAX(a.high, b.high) == DIM_LIMIT ? DIM_LIMIT : saturating_add(a.high, b.high)};
}

static struct interval range_of_terms(const struct dims *dims, const struct term terms[], int count) {
    struct interval sum = {0, 0};
    for (const struct term *term = terms; term < terms + count; term++) {
        struct interval range = {term->coefficient, term->coefficient};
        for (int i = 0; i < term->degree; i++)
            range = interval_product(range, expression_of(dims, dims->atoms[term->factor[i]].self)->traits.range);
        sum = interval_sum(sum, range);
    }
    return sum;
}

void dims_assume_at_most(struct dims *dims, int64_t a, int64_t b) {
    if (!dim_is_number(a) || dim_is_number(b)) return;
    const struct expression *expression = expression_of(dims, b);
    const struct term *terms = expression->term;
    if (expression->count > 2 || terms[0].degree != 1 || terms[0].coefficient != 1 ||
        (expression->count == 2 && terms[1].degree != 0))
        return;
    int64_t least = a - (expression->count == 2 ? terms[1].coefficient : 0);
    int at = (int)(dims->atoms[terms[0].factor[0]].self - DIM_LIMIT - 1);
    struct interval *range = &dims->expressions[at]->traits.range;
    if (least <= range->low || least >= range->high) return;
    range->low = least;
    for (; at < dims->expression_count; at++)
        dims->expressions[at]->traits.range =
            range_of_terms(dims, dims->expressions[at]->term, dims->expressions[at]->count);
}

int64_t dim_of_terms(struct dims *dims, const struct term terms[], int count) {
    if (count == 0) return 0;
    if (terms[0].degree == 0) return terms[0].coefficient;
    if (count == 1 && terms[0].degree == 1 && terms[0].coefficient == 1) return dims->atoms[terms[0].factor[0]].self;
    struct traits traits = {range_of_terms(dims, terms, count)};
    for (const struct term *term = terms; term < terms + count; term++) {
        digest_add_number(&traits.digest, term->coefficient);
        for (int i = 0; i < term->degree; i++) {
            struct traits factor = traits_of(dims, dims->atoms[term->factor[i]].self);

            digest_add(&traits.digest, &factor.digest, sizeof factor.digest);
            traits.symbols |= factor.symbols;
            traits.depth = MAX(traits.depth, factor.depth);
            traits.symbol_end = MAX(traits.symbol_end, factor.symbol_end);
        }
    }
    return intern(dims, terms, count, &traits);
}

int64_t dim_of_atom(struct dims *dims, enum atom_kind kind, int64_t a, int64_t b, struct interval range) {
    if (range.low == range.high) return range.low;
    struct traits left = traits_of(dims, a), right = traits_of(dims, b);
    struct digest parts[] = {{kind, 0}, left.digest, right.digest};
    uint64_t symbols = kind == ATOM_SYMBOL ? UINT64_C(1) << MIN(a, 63) : left.symbols | right.symbols;
    struct traits traits = {range, digest_of(parts, sizeof parts), symbols, MAX(left.depth, right.depth) + 1,
                            kind == ATOM_SYMBOL ? (int)a + 1 : MAX(left.symbol_end, right.symbol_end)};
    const struct expression *known = digest_table_find(&dims->known, traits.digest);
    if (known) return known->dim;
    struct term alone = {1, 1, {dims->atom_count}};
    if (!POOL_APPEND(&dims->pool, dims->atoms, dims->atom_count, (struct atom){kind, a, b}))
        return give_up(dims, ERR_NO_MEMORY);
    return dims->atoms[alone.factor[0]].self = intern(dims, &alone, 1, &traits);
}

static int64_t make_symbol(struct dims *dims, const char *name, int64_t least) {
    struct digest key = {0};
    digest_add_text(&key, name ? name : "");
    const struct expression *known = name ? digest_table_find(&dims->known, key) : NULL;
    if (known) return known->dim;
    int index = dims->symbol_count++;
    int64_t dim = dim_of_atom(dims, ATOM_SYMBOL, index, 0, (struct interval){least, DIM_SYMBOL_LIMIT});
    char *text = name ? pool_format(&dims->pool, "%s", name) : pool_format(&dims->pool, "n%d", index);
    if (dims->failure || !text) return give_up(dims, ERR_NO_MEMORY);
    dims->atoms[dims->atom_count - 1].name = text;
    bool kept = !name || digest_table_put(&dims->known, key, dims->expressions[dims->expression_count - 1]);
    return kept ? dim : give_up(dims, ERR_NO_MEMORY);
}

int64_t dim_symbol(struct dims *dims, const char *name) { return make_symbol(dims, name, 0); }
int64_t dim_bounded_symbol(struct dims *dims, int64_t least) { return make_symbol(dims, NULL, least); }

static int compare_terms(const struct term *a, const struct term *b) {
    if (a->degree != b->degree) return b->degree - a->degree;
    for (int i = 0; i < a->degree; i++)
        if (a->factor[i] != b->factor[i]) return a->factor[i] - b->factor[i];
    return 0;
}

static void add_term(struct dims *dims, struct polynomial *sum, const struct term *term) {
    int at = 0;
    while (at < sum->count && compare_terms(&sum->term[at], term) < 0) at++;
    struct term *slot = &sum->term[at];
    if (at < sum->count && compare_terms(slot, term) == 0) {
        slot->coefficient = saturating_add(slot->coefficient, term->coefficient);
        if (slot->coefficient == 0) memmove(slot, slot + 1, (size_t)(--sum->count - at) * sizeof *slot);
    } else if (sum->count == MAX_TERMS) {
        give_up(dims, ERR_UNSUPPORTED);
    } else {
        memmove(slot + 1, slot, (size_t)(sum->count++ - at) * sizeof *slot);
        *slot = *term;
    }
}

int64_t dim_add(struct dims *dims, int64_t a, int64_t b) {
    if (dim_is_number(a) && dim_is_number(b)) return saturating_add(a, b);
    struct polynomial sum, other;
    polynomial_of(dims, a, &sum);
    polynomial_of(dims, b, &other);
    for (int i = 0; i < other.count; i++) add_term(dims, &sum, &other.term[i]);
    return dim_of_terms(dims, sum.term, sum.count);
}

int64_t dim_subtract(struct dims *dims, int64_t a, int64_t b) {
    return a == b ? 0 : dim_add(dims, a, dim_multiply(dims, b, -1));
}

int64_t dim_multiply(struct dims *dims, int64_t a, int64_t b) {
    if (dim_is_number(a) && dim_is_number(b)) return saturating_multiply(a, b);
    if (a == 1 || b == 1) return a == 1 ? b : a;
    struct polynomial left, right, product;
    polynomial_of(dims, a, &left);
    polynomial_of(dims, b, &right);
    product.count = 0;
    for (const struct term *l = left.term; l < left.term + left.count; l++)
        for (const struct term *r = right.term; r < right.term + right.count; r++) {
            struct term term = {saturating_multiply(l->coefficient, r->coefficient), l->degree + r->degree};
            if (term.degree > MAX_FACTORS) return give_up(dims, ERR_UNSUPPORTED);
            for (int i = 0, j = 0; i + j < term.degree;) {
                int32_t *slot = &term.factor[i + j];
                *slot =
                    j == r->degree || (i < l->degree && l->factor[i] < r->factor[j]) ? l->factor[i++] : r->factor[j++];
            }
            add_term(dims, &product, &term);
        }
    return dim_of_terms(dims, product.term, product.count);
}
