/* engine/graph/dim.h: integers that depend on a request's shapes, as polynomials in normal form.
 *
 * A dim is an int64_t. Within +-DIM_LIMIT it is that number; above, it names an expression in a `struct dims`. Equal
 * expressions get equal names, so == proves two dims equal, and one `struct shape` serves symbolic and actual shapes.
 * What is not a polynomial (a quotient, a minimum) is an opaque factor of one.
 * One thread builds; once it has stopped, any may evaluate. */
#pragma once
#include "engine/base/digest.h"
#include "engine/base/tensor.h"

#define DIM_LIMIT (INT64_C(1) << 61)
/* No symbol is larger, so slicing "to the end" with a huge bound simplifies. */
#define DIM_SYMBOL_LIMIT (INT64_C(1) << 31)

struct dims;
struct dims *dims_create(void);
void dims_destroy(struct dims *dims);
/* Whether memory ran out or an expression grew too large, after which results mean nothing. */
bool dims_failed(const struct dims *dims);
/* Whether it was the first. */
bool dims_starved(const struct dims *dims);

static inline bool dim_is_number(int64_t dim) { return dim <= DIM_LIMIT; }
/* Makes any number from a file a dim. */
static inline int64_t dim_number(int64_t number) { return MAX(MIN(number, DIM_LIMIT), -DIM_LIMIT); }
bool shape_is_static(const struct shape *shape);

/* The symbol of that name, made on first use; NULL makes a new one. It stands for 0 to DIM_SYMBOL_LIMIT. */
int64_t dim_symbol(struct dims *dims, const char *name);
/* A new symbol that stands for `least` to DIM_SYMBOL_LIMIT. */
int64_t dim_bounded_symbol(struct dims *dims, int64_t least);
/* Symbols are numbered in order of creation. -1 if `dim` is anything else. */
int dim_symbol_index(const struct dims *dims, int64_t dim);
int dims_symbol_count(const struct dims *dims);

int64_t dim_add(struct dims *dims, int64_t a, int64_t b);
int64_t dim_subtract(struct dims *dims, int64_t a, int64_t b);
int64_t dim_multiply(struct dims *dims, int64_t a, int64_t b);
/* Rounds down; a quotient by 0 is 0. */
int64_t dim_divide(struct dims *dims, int64_t a, int64_t b);
int64_t dim_ceil_divide(struct dims *dims, int64_t a, int64_t b);
int64_t dim_min(struct dims *dims, int64_t a, int64_t b);
int64_t dim_max(struct dims *dims, int64_t a, int64_t b);
/* `b` where `a` is 1, otherwise `a`. */
int64_t dim_broadcast(struct dims *dims, int64_t a, int64_t b);
/* These two give 1 or 0, and a condition is one of those. */
int64_t dim_less(struct dims *dims, int64_t a, int64_t b);
int64_t dim_equal(struct dims *dims, int64_t a, int64_t b);
int64_t dim_select(struct dims *dims, int64_t condition, int64_t then, int64_t otherwise);
/* The product of dimensions first to end - 1. */
int64_t dim_span(struct dims *dims, const struct shape *shape, int first, int end);

/* Lets later proofs use a <= b, which the caller sees to for every request. */
void dims_assume_at_most(struct dims *dims, int64_t a, int64_t b);
/* Whether a <= b whatever the request. */
bool dim_proves_at_most(struct dims *dims, int64_t a, int64_t b);
/* Whether a is b times a polynomial, which is then *quotient. */
bool dim_divides(struct dims *dims, int64_t a, int64_t b, int64_t *quotient);
bool dim_mentions(const struct dims *dims, int64_t dim, int64_t symbol);
/* The highest number of a symbol in it, or -1. */
int dim_last_symbol(const struct dims *dims, int64_t dim);
/* Sets marks[i] if it mentions symbol i. It may set more. */
void dim_mark_symbols(const struct dims *dims, int64_t dim, bool marks[]);
/* Puts replacements[i] in place of symbol i, and simplifies. */
int64_t dim_substitute(struct dims *dims, int64_t dim, const int64_t replacements[]);
/* symbols[i] is the value of symbol i. Saturates at +-DIM_LIMIT. */
int64_t dim_evaluate(const struct dims *dims, int64_t dim, const int64_t symbols[]);
struct shape shape_evaluate(const struct dims *dims, const struct shape *shape, const int64_t symbols[]);

/* The same for the same expression in any graph, whatever its symbols are called. */
void dim_digest(const struct dims *dims, int64_t dim, struct digest *digest);
struct phrase dim_text(const struct dims *dims, int64_t dim);                     /* "12*batch" */
struct phrase dim_shape_text(const struct dims *dims, const struct shape *shape); /* "[batch, 768]" */
