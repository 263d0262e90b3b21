/* engine/graph/polynomial.h: how dims are stored. For the dim*.c files alone. */
#pragma once
#include "engine/base/pool.h"
#include "engine/graph/dim.h"

enum { MAX_FACTORS = 9, MAX_TERMS = 48 };

struct interval {
    int64_t low, high;
};

enum atom_kind { ATOM_SYMBOL, ATOM_QUOTIENT, ATOM_MIN, ATOM_MAX, ATOM_BROADCAST, ATOM_LESS, ATOM_EQUAL };

/* A factor that is no polynomial: symbol number `a`, or a function of two dims. */
struct atom {
    enum atom_kind kind;
    int64_t a, b;
    const char *name;
    int64_t self; /* the dim that is this atom alone */
};

struct term {
    int64_t coefficient;
    int32_t degree, factor[MAX_FACTORS]; /* atoms, in rising order */
};

/* Terms are in falling graded lexicographic order, so the first leads and a constant comes last. */
struct polynomial {
    int count;
    struct term term[MAX_TERMS];
};

/* What is known of a dim without evaluating it. */
struct traits {
    struct interval range;
    struct digest digest;
    uint64_t symbols;      /* bit i: it mentions symbol i. The last bit stands for all later ones too */
    int depth, symbol_end; /* above the highest symbol */
};

struct expression {
    int64_t dim;
    struct traits traits;
    int count;
    struct term term[];
};

struct dims {
    struct pool pool;
    struct digest_table known; /* expressions, by content and by a symbol's name */
    struct atom *atoms;
    struct expression **expressions;
    int atom_count, expression_count, symbol_count;
    enum error_code failure;
};

static inline const struct expression *expression_of(const struct dims *dims, int64_t dim) {
    return dims->expressions[dim - DIM_LIMIT - 1];
}
struct traits traits_of(const struct dims *dims, int64_t dim);
/* NULL unless the dim is one atom alone. */
const struct atom *atom_of(const struct dims *dims, int64_t dim);
void polynomial_of(const struct dims *dims, int64_t dim, struct polynomial *out);
int64_t dim_of_terms(struct dims *dims, const struct term terms[], int count);
int64_t dim_of_atom(struct dims *dims, enum atom_kind kind, int64_t a, int64_t b, struct interval range);

static inline int64_t saturating_add(int64_t a, int64_t b) { return dim_number(a + b); }
int64_t floor_divide(int64_t a, int64_t b);
