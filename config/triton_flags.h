/* config/triton_flags.h: lets a tritonserver command line start Hearth. */
#pragma once
#include "config/options.h"

/* Copies the arguments with Triton's flags renamed, and those that only tune Triton moved to `ignored`. */
MUST_USE bool triton_flags_translate(int *count, char *const arguments[], char ***out, struct text_list *ignored,
                                     struct pool *pool, struct error *err);
