/* Turns dims into numbers, into other dims and into text. */
#include "engine/graph/polynomial.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int64_t (*const atom_functions[])(struct dims *, int64_t, int64_t) = {
    [ATOM_QUOTIENT] = dim_divide,     [ATOM_MIN] = dim_min,   [ATOM_MAX] = dim_max,
    [ATOM_BROADCAST] = dim_broadcast, [ATOM_LESS] = dim_less, [ATOM_EQUAL] = dim_equal,
};

struct substitution {
    struct dims *dims;
    const int64_t *replacements;
    /* Expressions share atoms, so without a memory the work could double at each level. */
    uint16_t seen[2 * 256];
    int64_t results[256];
    int32_t atoms[256], count;
};

static int64_t substitute(struct substitution *work, int64_t dim);

static int64_t substitute_atom(struct substitution *work, int32_t index) {
    struct atom atom = work->dims->atoms[index];
    if (atom.kind == ATOM_SYMBOL) return work->replacements[atom.a];
    if (work->count < 0) {
        memset(work->seen, 0, sizeof work->seen);
        work->count = 0;
    }
    size_t slot = (size_t)index % COUNT(work->seen);
    if (work->seen[slot] && work->atoms[work->seen[slot] - 1] == index) return work->results[work->seen[slot] - 1];
    int64_t a = substitute(work, atom.a), b = substitute(work, atom.b);
    int64_t result = atom_functions[atom.kind](work->dims, a, b);
    size_t entry = (size_t)work->count++ % COUNT(work->results);
    work->seen[slot] = (uint16_t)(entry + 1);
    work->atoms[entry] = index;
    return work->results[entry] = result;
}

static int64_t substitute(struct substitution *work, int64_t dim) {
    if (dim_is_number(dim)) return dim;
    const struct expression *expression = expression_of(work->dims, dim);
    int64_t sum = 0;
    for (const struct term *term = expression->term; term < expression->term + expression->count; term++) {
        int64_t product = term->coefficient;
        for (int i = 0; i < term->degree; i++)
            product = dim_multiply(work->dims, product, substitute_atom(work, term->factor[i]));
        sum = dim_add(work->dims, sum, product);
    }
    return sum;
}

int64_t dim_substitute(struct dims *dims, int64_t dim, const int64_t replacements[]) {
    struct substitution work; /* Its memory is cleared on first use: most dims have none but symbols. */
    work.dims = dims;
    work.replacements = replacements;
    work.count = -1;
    return substitute(&work, dim);
}

int64_t dim_evaluate(const struct dims *dims, int64_t dim, const int64_t symbols[]) {
    /* Arithmetic on numbers alone interns nothing. */
    return dim_is_number(dim) ? dim : dim_substitute((struct dims *)dims, dim, symbols);
}

struct shape shape_evaluate(const struct dims *dims, const struct shape *shape, const int64_t symbols[]) {
    struct shape actual = {shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) actual.dim[axis] = dim_evaluate(dims, shape->dim[axis], symbols);
    return actual;
}

int dim_last_symbol(const struct dims *dims, int64_t dim) { return traits_of(dims, dim).symbol_end - 1; }

static void mark_symbols(const struct dims *dims, int64_t dim, bool marks[], int *budget) {
    if (dim_is_number(dim)) return;
    const struct expression *expression = expression_of(dims, dim);
    --*budget;
    for (int i = 0; *budget >= 0 && i < expression->count; i++)
        for (int f = 0; f < expression->term[i].degree; f++) {
            const struct atom *atom = &dims->atoms[expression->term[i].factor[f]];
            if (atom->kind == ATOM_SYMBOL)
                marks[atom->a] = true;
            else
                mark_symbols(dims, atom->a, marks, budget);
            mark_symbols(dims, atom->b, marks, budget);
        }
}

void dim_mark_symbols(const struct dims *dims, int64_t dim, bool marks[]) {
    int budget = 256; /* shared atoms could make the walk exponential */
    mark_symbols(dims, dim, marks, &budget);
    if (budget < 0) memset(marks, true, (size_t)traits_of(dims, dim).symbol_end);
}

void dim_digest(const struct dims *dims, int64_t dim, struct digest *digest) {
    if (dim_is_number(dim))
        digest_add_number(digest, dim);
    else
        digest_add(digest, &expression_of(dims, dim)->traits.digest, sizeof(struct digest));
}

static void append_dim(struct phrase *phrase, const struct dims *dims, int64_t dim);

static void append_atom(struct phrase *phrase, const struct dims *dims, const struct atom *atom) {
    static const char *const names[] = {"", "quotient", "min", "max", "broadcast", "less", "equal"};
    phrase_append(phrase, "%s", atom->kind == ATOM_SYMBOL ? atom->name : names[atom->kind]);
    if (atom->kind == ATOM_SYMBOL || strlen(phrase->text) + 1 == sizeof phrase->text) return;
    phrase_append(phrase, "(");
    append_dim(phrase, dims, atom->a);
    phrase_append(phrase, ", ");
    append_dim(phrase, dims, atom->b);
    phrase_append(phrase, ")");
}

static void append_dim(struct phrase *phrase, const struct dims *dims, int64_t dim) {
    if (dim_is_number(dim)) {
        phrase_append(phrase, "%" PRId64, dim);
        return;
    }
    const struct expression *expression = expression_of(dims, dim);
    for (int i = 0; i < expression->count; i++) {
        const struct term *term = &expression->term[i];
        phrase_append(phrase, "%s", term->coefficient < 0 ? (i ? " - " : "-") : (i ? " + " : ""));
        bool shows_number = llabs(term->coefficient) != 1 || term->degree == 0;
        if (shows_number) phrase_append(phrase, "%lld", llabs(term->coefficient));
        for (int f = 0; f < term->degree; f++) {
            if (f || shows_number) phrase_append(phrase, "*");
            append_atom(phrase, dims, &dims->atoms[term->factor[f]]);
        }
    }
}

struct phrase dim_text(const struct dims *dims, int64_t dim) {
    struct phrase phrase = {""};
    append_dim(&phrase, dims, dim);
    return phrase;
}

struct phrase dim_shape_text(const struct dims *dims, const struct shape *shape) {
    struct phrase phrase = {"["};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (axis) phrase_append(&phrase, ", ");
        append_dim(&phrase, dims, shape->dim[axis]);
    }
    phrase_append(&phrase, "]");
    return phrase;
}
