/* Keeps the table in docs/operators.md equal to the importer's. With UPDATE_DOCS set, it rewrites the table. */
#include "engine/import/onnx/catalog.h"
#include "tests/unit/support/suite.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PAGE "docs/operators.md"
#define HEADER "| Op | From opset | Limits |\n|---|---|---|\n"

struct row {
    const char *domain;
    const struct onnx_operator *op;
};

static int by_name(const void *left, const void *right) {
    const struct row *a = left, *b = right;
    return strcmp(a->domain, b->domain) ? strcmp(a->domain, b->domain) : strcasecmp(a->op->name, b->op->name);
}

static void write_table(FILE *page) {
    struct row rows[512];
    size_t count = 0;
    for (const struct onnx_family *family = onnx_families; family->operators; family++)
        for (const struct onnx_operator *op = family->operators; op->name; op++) {
            ck_assert(count < COUNT(rows));
            rows[count++] = (struct row){family->domain, op};
        }
    qsort(rows, count, sizeof *rows, by_name);
    for (size_t i = 0; i < count; i++) {
        ck_assert_msg(!i || by_name(&rows[i - 1], &rows[i]), "%s is listed twice", rows[i].op->name);
        fprintf(page, "| %s%s%s | %d | %s |\n", rows[i].domain, rows[i].domain[0] ? "." : "", rows[i].op->name,
                rows[i].op->first_opset, rows[i].op->limits ? rows[i].op->limits : "");
    }
}

START_TEST(the_manual_lists_every_operator) {
    static char present[1 << 16];
    FILE *page = fopen(PAGE, "r");
    ck_assert_msg(page && fread(present, 1, sizeof present - 1, page) && !fclose(page), "run from the project's root");
    const char *header = strstr(present, HEADER);
    ck_assert_ptr_nonnull(header);
    char *wanted = NULL;
    size_t size;
    page = getenv("UPDATE_DOCS") ? fopen(PAGE, "w") : open_memstream(&wanted, &size);
    ck_assert_ptr_nonnull(page);
    fprintf(page, "%.*s" HEADER, (int)(header - present), present);
    write_table(page);
    ck_assert(!fclose(page));
    ck_assert_msg(!wanted || !strcmp(wanted, present), PAGE " is out of date: UPDATE_DOCS=1 make test-unit-import");
    free(wanted);
}
END_TEST

TEST_CASE(manual) { tcase_add_test(tests, the_manual_lists_every_operator); }
