/* A machine with few cores gives its lanes no copiers, so no other test is sure to meet one. */
#include "engine/cuda/copier.h"
#include "tests/unit/support/suite.h"
#include <stdlib.h>
#include <string.h>

START_TEST(shared_copies_move_every_byte_and_no_other) {
    enum { ROOM = 2 << 20 };
    unsigned char *from = malloc(ROOM), *to = malloc(ROOM);
    struct copier *copier = copier_open(3);
    ck_assert(from && to && copier);
    for (size_t i = 0; i < ROOM; i++) from[i] = (unsigned char)(1 + i % 251);
    for (size_t turn = 0; turn < 200; turn++) {
        size_t bytes = turn * 7919 % 31 * 65536 + turn % 3 * turn;
        memset(to, 0, ROOM);
        copier_copy(copier, to + 1, from + turn, bytes);
        ck_assert(!to[0] && !to[1 + bytes] && memcmp(to + 1, from + turn, bytes) == 0);
    }
    copier_close(copier);
    free(from);
    free(to);
}
END_TEST

TEST_CASE(copier) { tcase_add_test(tests, shared_copies_move_every_byte_and_no_other); }
