#include "server/media/characters.h"
#include <utf8proc.h>

struct range {
    int32_t first, last;
};

/* The package takes its categories from Unicode 8. These stretches hold the marks, punctuation and format characters
 * that came later, which it treats as letters, and none that it knows. */
static const struct range newer[] = {
    {0x61D, 0x61D},     {0x7FB, 0x7FD},     {0x85F, 0x8E2},     {0x9E4, 0xA00},     {0xA76, 0xA80},
    {0xAF2, 0xB00},     {0xB4E, 0xB55},     {0xC04, 0xC3C},     {0xC64, 0xC77},     {0xC84, 0xCBB},
    {0xCE4, 0xD00},     {0xD0D, 0xD3C},     {0xD64, 0xDC9},     {0xEBA, 0xEBA},     {0xECE, 0xEFF},
    {0x180F, 0x1886},   {0x1ABF, 0x1AFF},   {0x1B7D, 0x1B7F},   {0x1DF6, 0x1DFB},   {0x2E43, 0x2FFF},
    {0xA82C, 0xA83F},   {0xA8C5, 0xA8CD},   {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},   {0x10B9D, 0x10FFF},
    {0x1104E, 0x1107E}, {0x110C2, 0x110FF}, {0x111C9, 0x111C9}, {0x111CF, 0x111CF}, {0x1123E, 0x1129E},
    {0x11304, 0x1133B}, {0x11375, 0x1147F}, {0x11645, 0x1167F}, {0x116B9, 0x1171C}, {0x11747, 0x1246F},
    {0x12475, 0x16A6D}, {0x16B46, 0x16F8E}, {0x16FA0, 0x1BC9B}, {0x1BCA4, 0x1D128}, {0x1DAB0, 0x1E8C6},
    {0x1E8D7, 0x1FFFF}};

static const struct range ideographs[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                                          {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};

/* It takes its cases from Unicode 17, which is ahead of the utf8proc of most systems. */
static const struct {
    struct range range;
    int32_t lower;
} new_capitals[] = {{{0x1C89, 0x1C89}, 0x1C8A},   {{0xA7CB, 0xA7CB}, 0x264},  {{0xA7CC, 0xA7CC}, 0xA7CD},
                    {{0xA7CE, 0xA7CE}, 0xA7CF},   {{0xA7D2, 0xA7D2}, 0xA7D3}, {{0xA7D4, 0xA7D4}, 0xA7D5},
                    {{0xA7DA, 0xA7DA}, 0xA7DB},   {{0xA7DC, 0xA7DC}, 0x19B},  {{0x10D50, 0x10D65}, 0x10D70},
                    {{0x16EA0, 0x16EB8}, 0x16EBB}};

static bool is_among(int32_t code, const struct range ranges[], size_t count) {
    for (size_t i = 0; i < count && code >= ranges[i].first; i++)
        if (code <= ranges[i].last) return true;
    return false;
}

static bool is_known(int32_t code) { return !is_among(code, newer, COUNT(newer)); }

bool character_is_space(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool character_is_control(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    if (category == UTF8PROC_CATEGORY_CC) return code != '\t' && code != '\n' && code != '\r';
    return code == 0xFFFD || category == UTF8PROC_CATEGORY_CO || (category == UTF8PROC_CATEGORY_CF && is_known(code));
}

/* Here and in the next, the single characters are those that Unicode has since moved to another category. */
bool character_is_accent(int32_t code) {
    return code == 0x1734 || code == 0x1171E || (utf8proc_category(code) == UTF8PROC_CATEGORY_MN && is_known(code));
}

bool character_is_punctuation(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    if (code < 0x80) return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_SO;
    return code == 0x166D || code == 0x111C9 ||
           (category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO && is_known(code));
}

bool character_is_ideograph(int32_t code) { return is_among(code, ideographs, COUNT(ideographs)); }

int character_decompose(int32_t code, int32_t out[LONGEST_EXPANSION]) {
    int unused = 0;
    out[0] = code;
    if (code < 0x80 || code == 0x11938) return 1; /* The second is newer than the package's tables. */
    return (int)utf8proc_decompose_char(code, out, LONGEST_EXPANSION, UTF8PROC_DECOMPOSE, &unused);
}

int character_lower(int32_t code, int32_t out[LONGEST_EXPANSION]) {
    out[0] = utf8proc_tolower(code);
    for (size_t i = 0; i < COUNT(new_capitals) && code >= new_capitals[i].range.first; i++)
        if (code <= new_capitals[i].range.last) out[0] = new_capitals[i].lower + code - new_capitals[i].range.first;
    out[1] = 0x307; /* A dotted capital I keeps its dot. */
    return code == 0x130 ? 2 : 1;
}

int character_combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }
