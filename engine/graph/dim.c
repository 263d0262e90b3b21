/* The operations on dims that polynomials are not closed under, and the proofs that keep them simple. */
#include "engine/graph/polynomial.h"
#include <stdlib.h>

static struct interval range_of(const struct dims *dims, int64_t dim) {
    return dim_is_number(dim) ? (struct interval){dim, dim} : expression_of(dims, dim)->traits.range;
}

bool shape_is_static(const struct shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (!dim_is_number(shape->dim[axis])) return false;
    return true;
}

int dim_symbol_index(const struct dims *dims, int64_t dim) {
    const struct atom *atom = atom_of(dims, dim);
    return atom && atom->kind == ATOM_SYMBOL ? (int)atom->a : -1;
}

bool dim_mentions(const struct dims *dims, int64_t dim, int64_t symbol) {
    return !dim_is_number(dim) && (traits_of(dims, dim).symbols & traits_of(dims, symbol).symbols) != 0;
}

/* Intervals forget that min(n, 512) and n move together, so this puts an atom's bounds in its place, one at a time. */
static bool proves_not_negative(struct dims *dims, int64_t dim, int effort) {
    struct interval range = range_of(dims, dim);
    if (range.low >= 0 || range.high < 0 || effort == 0) return range.low >= 0;
    const struct expression *expression = expression_of(dims, dim);
    for (int i = 0, tried = 0; i < expression->count && tried < 3; i++) {
        const struct term *term = &expression->term[i];
        struct atom atom = dims->atoms[term->factor[0]];
        int64_t scale = term->coefficient;
        bool extreme = atom.kind == ATOM_MIN || atom.kind == ATOM_MAX;
        bool quotient = atom.kind == ATOM_QUOTIENT && dim_is_number(atom.b) && atom.b > 0;
        if (term->degree != 1 || !(extreme || quotient)) continue;
        tried++;
        int64_t rest = dim_subtract(dims, dim, dim_multiply(dims, scale, atom.self));
        if (quotient) { /* a - (b - 1) <= b * (a / b) <= a */
            int64_t bound = dim_multiply(dims, scale, scale > 0 ? dim_subtract(dims, atom.a, atom.b - 1) : atom.a);
            int64_t scaled = dim_add(dims, dim_add(dims, dim_multiply(dims, rest, atom.b), bound), atom.b - 1);
            if (proves_not_negative(dims, scaled, effort - 1)) return true;
            continue;
        }
        bool with_a = proves_not_negative(dims, dim_add(dims, rest, dim_multiply(dims, scale, atom.a)), effort - 1);
        bool with_b = proves_not_negative(dims, dim_add(dims, rest, dim_multiply(dims, scale, atom.b)), effort - 1);
        if ((atom.kind == ATOM_MAX) == (scale > 0) ? with_a || with_b : with_a && with_b) return true;
    }
    return false;
}

bool dim_proves_at_most(struct dims *dims, int64_t a, int64_t b) {
    struct interval left = range_of(dims, a), right = range_of(dims, b);
    if (a == b || left.high <= right.low) return true;
    return left.low <= right.high && proves_not_negative(dims, dim_subtract(dims, b, a), 3);
}

/* The highest common factor of two terms. */
static struct term common_factor(const struct term *a, const struct term *b) {
    struct term common = {llabs(a->coefficient)};
    for (int64_t other = llabs(b->coefficient); other;) {
        int64_t remainder = common.coefficient % other;
        common.coefficient = other;
        other = remainder;
    }
    for (int i = 0, j = 0; i < a->degree && j < b->degree;) {
        int32_t left = a->factor[i], right = b->factor[j];
        if (left == right) common.factor[common.degree++] = left;
        i += left <= right;
        j += right <= left;
    }
    return common;
}

static bool divide_term(const struct term *a, const struct term *b, struct term *quotient) {
    *quotient = (struct term){a->coefficient / b->coefficient};
    int matched = 0;
    for (int i = 0; i < a->degree; i++)
        if (matched < b->degree && a->factor[i] == b->factor[matched])
            matched++;
        else
            quotient->factor[quotient->degree++] = a->factor[i];
    return matched == b->degree && a->coefficient % b->coefficient == 0;
}

bool dim_divides(struct dims *dims, int64_t a, int64_t b, int64_t *quotient) {
    if (b == 0) return false;
    struct polynomial rest, divisor;
    polynomial_of(dims, b, &divisor);
    int64_t result = 0;
    for (int round = 0; a != 0; round++) {
        struct term term;
        polynomial_of(dims, a, &rest);
        if (round == MAX_TERMS || !divide_term(&rest.term[0], &divisor.term[0], &term)) return false;
        int64_t part = dim_of_terms(dims, &term, 1);
        result = dim_add(dims, result, part);
        a = dim_subtract(dims, a, dim_multiply(dims, part, b));
    }
    *quotient = result;
    return true;
}

static void cancel_common_factor(struct dims *dims, int64_t *a, int64_t *b) {
    struct polynomial top, bottom;
    polynomial_of(dims, *a, &top);
    polynomial_of(dims, *b, &bottom);
    struct term common = bottom.term[0];
    for (int i = 0; i < top.count; i++) common = common_factor(&common, &top.term[i]);
    for (int i = 0; i < bottom.count; i++) common = common_factor(&common, &bottom.term[i]);
    int64_t factor = dim_of_terms(dims, &common, 1);
    if (dim_divides(dims, *a, factor, a)) dim_divides(dims, *b, factor, b);
}

static int64_t divide_by_positive_number(struct dims *dims, int64_t a, int64_t b) {
    struct polynomial terms;
    polynomial_of(dims, a, &terms);
    int64_t whole = 0, constant = 0;
    for (struct term *term = terms.term; term < terms.term + terms.count; term++) {
        if (term->degree == 0)
            constant = term->coefficient - b * floor_divide(term->coefficient, b);
        else if (term->coefficient % b != 0)
            continue;
        term->coefficient = floor_divide(term->coefficient, b);
        whole = dim_add(dims, whole, dim_of_terms(dims, term, 1));
    }
    int64_t rest = dim_subtract(dims, a, dim_multiply(dims, whole, b));
    /* (x / c + k) / b = (x + k c) / (c b), so that a chain of strided convolutions stays one quotient. */
    const struct atom *inner = atom_of(dims, dim_subtract(dims, rest, constant));
    if (inner && inner->kind == ATOM_QUOTIENT && inner->b > 0 && inner->b < INT32_MAX && b < INT32_MAX) {
        int64_t x = inner->a, c = inner->b;
        return dim_add(dims, whole, dim_divide(dims, dim_add(dims, x, constant * c), c * b));
    }
    struct interval range = range_of(dims, rest);
    range.low = range.low == -DIM_LIMIT ? range.low : floor_divide(range.low, b);
    range.high = range.high == DIM_LIMIT ? range.high : floor_divide(range.high, b);
    return dim_add(dims, whole, dim_of_atom(dims, ATOM_QUOTIENT, rest, b, range));
}

int64_t dim_divide(struct dims *dims, int64_t a, int64_t b) {
    if (b == 0 || (dim_is_number(a) && dim_is_number(b))) return floor_divide(a, b);
    int64_t quotient;
    if (dim_divides(dims, a, b, &quotient)) return quotient;
    cancel_common_factor(dims, &a, &b);
    if (dim_is_number(b)) return divide_by_positive_number(dims, dim_multiply(dims, a, b < 0 ? -1 : 1), llabs(b));
    struct interval top = range_of(dims, a);
    int64_t largest = MAX(-top.low, top.high);
    bool positive = top.low >= 0 && range_of(dims, b).low >= 0;
    return dim_of_atom(dims, ATOM_QUOTIENT, a, b, (struct interval){positive ? 0 : -largest, largest});
}

int64_t dim_ceil_divide(struct dims *dims, int64_t a, int64_t b) {
    if (dim_is_number(b) && b > 0) return dim_divide(dims, dim_add(dims, a, b - 1), b);
    return dim_multiply(dims, dim_divide(dims, dim_multiply(dims, a, -1), b), -1);
}

/* For functions whose operands commute. */
static int64_t symmetric_atom(struct dims *dims, enum atom_kind kind, int64_t a, int64_t b, struct interval range) {
    return dim_of_atom(dims, kind, MAX(a, b), MIN(a, b), range);
}

int64_t dim_min(struct dims *dims, int64_t a, int64_t b) {
    if (dim_proves_at_most(dims, a, b)) return a;
    if (dim_proves_at_most(dims, b, a)) return b;
    struct interval x = range_of(dims, a), y = range_of(dims, b);
    return symmetric_atom(dims, ATOM_MIN, a, b, (struct interval){MIN(x.low, y.low), MIN(x.high, y.high)});
}

int64_t dim_max(struct dims *dims, int64_t a, int64_t b) {
    if (dim_proves_at_most(dims, a, b)) return b;
    if (dim_proves_at_most(dims, b, a)) return a;
    struct interval x = range_of(dims, a), y = range_of(dims, b);
    return symmetric_atom(dims, ATOM_MAX, a, b, (struct interval){MAX(x.low, y.low), MAX(x.high, y.high)});
}

/* Whether broadcasting `part` against `whole` can only give `whole`, or fail. */
static bool absorbs(struct dims *dims, int64_t whole, int64_t part, int effort) {
    if (whole == part) return true;
    const struct atom *atom = atom_of(dims, whole);
    if (atom && atom->kind == ATOM_BROADCAST && effort > 0) {
        int64_t a = atom->a, b = atom->b;
        return absorbs(dims, a, part, effort - 1) || absorbs(dims, b, part, effort - 1);
    }
    return dim_proves_at_most(dims, part, whole) && dim_proves_at_most(dims, dim_min(dims, whole, 1), part);
}

int64_t dim_broadcast(struct dims *dims, int64_t a, int64_t b) {
    if (a == 1 || b == 1) return a == 1 ? b : a;
    if (dim_is_number(a) || dim_is_number(b)) return dim_is_number(a) ? a : b;
    if (absorbs(dims, a, b, 4)) return a;
    if (absorbs(dims, b, a, 4)) return b;
    struct interval x = range_of(dims, a), y = range_of(dims, b);
    return symmetric_atom(dims, ATOM_BROADCAST, a, b, (struct interval){MIN(x.low, y.low), MAX(x.high, y.high)});
}

int64_t dim_less(struct dims *dims, int64_t a, int64_t b) {
    if (dim_proves_at_most(dims, b, a)) return 0;
    if (dim_proves_at_most(dims, dim_add(dims, a, 1), b)) return 1;
    return dim_of_atom(dims, ATOM_LESS, a, b, (struct interval){0, 1});
}

int64_t dim_equal(struct dims *dims, int64_t a, int64_t b) {
    if (a == b || (dim_is_number(a) && dim_is_number(b))) return a == b;
    if (dim_less(dims, a, b) == 1 || dim_less(dims, b, a) == 1) return 0;
    return symmetric_atom(dims, ATOM_EQUAL, a, b, (struct interval){0, 1});
}

int64_t dim_select(struct dims *dims, int64_t condition, int64_t then, int64_t otherwise) {
    if (dim_is_number(condition)) return condition ? then : otherwise;
    return dim_add(dims, otherwise, dim_multiply(dims, condition, dim_subtract(dims, then, otherwise)));
}

int64_t dim_span(struct dims *dims, const struct shape *shape, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++) product = dim_multiply(dims, product, shape->dim[axis]);
    return product;
}
