/* server/media/characters.h: Unicode as the `tokenizers` package sees it. Any thread may call these. */
#pragma once
#include "engine/engine.h"

bool character_is_space(int32_t code);
/* Control, format and private-use characters, and U+FFFD, but not tabs and line ends. */
bool character_is_control(int32_t code);
bool character_is_accent(int32_t code);
bool character_is_punctuation(int32_t code);
bool character_is_ideograph(int32_t code);

enum { LONGEST_EXPANSION = 4 };
/* Each of these two returns how many characters it wrote. */
int character_decompose(int32_t code, int32_t out[LONGEST_EXPANSION]);
int character_lower(int32_t code, int32_t out[LONGEST_EXPANSION]);
int character_combining_class(int32_t code);
