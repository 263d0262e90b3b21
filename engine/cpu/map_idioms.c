#include "engine/cpu/map_idioms.h"

struct chain {
    const struct instruction *code;
    const int *uses;
    uint32_t varying;
    int at;
    uint32_t passed;
};

/* Steps back to the first operand of `formula`, and returns the second, which is one number; or -1 if that is not what
 * is there. */
static int step_back(struct chain *chain, enum formula formula) {
    const struct instruction *instruction = &chain->code[chain->at];
    if (instruction->formula != formula || chain->uses[chain->at] > 1 ||
        (formula_operands(formula) > 1 && chain->varying >> instruction->operand[1] & 1))
        return -1;
    chain->passed |= 1U << chain->at;
    chain->at = instruction->operand[0];
    return instruction->operand[1];
}

static bool is_bounded(struct chain *chain, enum formula formula, double bound) {
    int other = step_back(chain, formula);
    return other >= 0 && chain->code[other].formula == FORMULA_LITERAL && chain->code[other].literal.real == bound;
}

static void find_quantizing(struct chain chain, struct map_idioms *found) {
    const int cast = chain.at;
    const double lowest = chain.code[cast].dtype == DTYPE_I8 ? INT8_MIN : 0;
    chain.at = chain.code[cast].operand[0];
    if (!is_bounded(&chain, FORMULA_MINIMUM, lowest + UINT8_MAX) || !is_bounded(&chain, FORMULA_MAXIMUM, lowest))
        return;
    int zero = step_back(&chain, FORMULA_ADD);
    if (step_back(&chain, FORMULA_ROUND_TO_EVEN) < 0) return;
    int scale = step_back(&chain, FORMULA_QUOTIENT);
    found->quantizes |= 1U << cast, found->absorbed |= chain.passed;
    found->chains[cast] = (struct map_chain){(int8_t)chain.at, (int8_t)zero, (int8_t)scale};
}

static void find_dequantizing(struct chain chain, struct map_idioms *found) {
    const int end = chain.at, scale = step_back(&chain, FORMULA_MULTIPLY), zero = step_back(&chain, FORMULA_SUBTRACT);
    if (scale < 0 || step_back(&chain, FORMULA_CAST) < 0) return;
    const struct instruction *load = &chain.code[chain.at];
    if (load->formula != FORMULA_LOAD || !(found->floating >> chain.at & 1) || chain.uses[chain.at] > 1) return;
    found->dequantizes |= 1U << end, found->absorbed |= (chain.passed | 1U << chain.at) & ~(1U << end);
    found->chains[end] = (struct map_chain){(int8_t)chain.at, (int8_t)zero, (int8_t)scale};
}

/* A residual connection, where the operands lie as the result does. */
static void find_sum(const struct step *step, const int uses[], struct map_idioms *found) {
    const struct instruction *code = step->as->map.code;
    const int last = (int)step->as->map.count - 1, sum = (uint8_t)found->chains[last].x;
    if (!(found->quantizes >> last & 1) || dtype_size(step->out.dtype) != 1 || code[sum].formula != FORMULA_ADD ||
        uses[sum] > 1)
        return;
    uint32_t passed = 1U << sum;
    for (int i = 0; i < 2; i++) {
        const int term = code[sum].operand[i];
        if (!(found->dequantizes >> term & 1) || uses[term] > 1) return;
        const struct strided *input = &step->in[code[found->chains[term].x].operand[0]];
        for (int axis = 0; axis < input->shape.rank; axis++)
            if (input->shape.dim[axis] > 1 && input->stride[axis] != step->out.stride[axis]) return;
        passed |= 1U << term;
    }
    found->is_sum = true, found->absorbed |= passed;
}

static void find_shift(const struct instruction code[], int at, const int uses[], struct map_idioms *found) {
    const uint8_t *operand = code[at].operand;
    if (code[at].dtype != DTYPE_F32 || found->absorbed >> at & 1) return;
    if (code[at].formula == FORMULA_RELU && (found->shifts & ~found->rectifies) >> operand[0] & 1 &&
        uses[operand[0]] == 1) {
        found->shifts |= 1U << at, found->rectifies |= 1U << at, found->absorbed |= 1U << operand[0];
        found->chains[at] = found->chains[operand[0]];
    }
    for (int i = 0; code[at].formula == FORMULA_ADD && i < 2; i++) {
        const struct instruction *product = &code[operand[i]];
        if (product->formula != FORMULA_MULTIPLY || uses[operand[i]] > 1 || found->dequantizes >> operand[i] & 1)
            continue;
        found->shifts |= 1U << at, found->absorbed |= 1U << operand[i];
        found->chains[at] =
            (struct map_chain){(int8_t)product->operand[0], (int8_t)operand[!i], (int8_t)product->operand[1]};
        return;
    }
}

struct map_idioms map_find_idioms(const struct step *step, uint32_t varying) {
    const struct instruction *code = step->as->map.code;
    struct map_idioms found = {0};
    int uses[MAP_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < step->as->map.count; i++) {
        const struct instruction *at = &code[i];
        bool loads = at->formula == FORMULA_LOAD && step->in[at->operand[0]].dtype == at->dtype;
        bool casts = at->formula == FORMULA_CAST && code[at->operand[0]].dtype == DTYPE_F32;
        if ((at->dtype == DTYPE_U8 || at->dtype == DTYPE_I8) && (loads || casts)) found.floating |= 1U << i;
        for (int operand = 0; operand < formula_operands(at->formula); operand++) {
            uses[at->operand[operand]]++;
            if (at->formula != FORMULA_CAST || at->dtype != DTYPE_F32) found.floating &= ~(1U << at->operand[operand]);
        }
    }
    for (int i = 0; i < step->as->map.count; i++) {
        const struct chain chain = {code, uses, varying, i};
        if (found.floating >> i & 1 && code[i].formula == FORMULA_CAST) find_quantizing(chain, &found);
        if (code[i].formula == FORMULA_MULTIPLY) find_dequantizing(chain, &found);
    }
    find_sum(step, uses, &found);
    for (int i = 0; i < step->as->map.count; i++) find_shift(code, i, uses, &found);
    return found;
}
