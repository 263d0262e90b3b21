#include "server/media/picture.h"
#include "tests/unit/support/suite.h"
#include <stdlib.h>
#include <string.h>

enum { EXIF_BYTES = 22 };
static const struct {
    char data[EXIF_BYTES + 1];
    int orientation;
} blocks[] = {
    {"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0", 6},
    {"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x08\0\0\0", 8},
    {"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x04\0\0\0\x01\0\0\0\x03", 3},   /* as a LONG */
    {"MM\0*\xff\xff\xff\xff\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06", 0}, /* the directory lies outside */
    {"MM\0*\0\0\0\x08\xff\xff\x01\x13\0\x03\0\0\0\x01\0\x06\0\0", 0}, /* and so do its entries */
};

START_TEST(orientation_is_read_in_either_byte_order_and_never_past_the_end) {
    for (size_t size = 1; size <= EXIF_BYTES; size++) {
        uint8_t *copy = malloc(size);
        ck_assert_ptr_nonnull(copy);
        int orientation = exif_orientation(memcpy(copy, blocks[_i].data, size), size);
        ck_assert(orientation == blocks[_i].orientation || (size < EXIF_BYTES && !orientation));
        free(copy);
    }
}
END_TEST

TEST_CASE(exif) {
    tcase_add_loop_test(tests, orientation_is_read_in_either_byte_order_and_never_past_the_end, 0, COUNT(blocks));
}
