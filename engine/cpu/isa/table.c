/* Gathers one instruction set's functions. */
#include "engine/cpu/isa/vector.h"

#define QUOTE_(word) #word
#define QUOTE(word) QUOTE_(word)

const struct isa JOIN(isa, ISA) = {.name = QUOTE(ISA),
                                   .lanes = LANES,
                                   .panel = PANEL,
                                   .integer_group = OWN(integer_group),
                                   .has_pairs = OWN(has_pairs),
                                   .has_spare_adders = OWN(has_spare_adders),
#define X(function, parameters) .function = OWN(function),
                                   ISA_FUNCTIONS(X)
#undef X
};
