/* Which models a text route can use. */
#include "server/api/scores.h"
#include "server/api/text.h"
#include <string.h>

static const char *const task_names[] = {"embed text", "rerank", "classify text", "tokenize"};

enum role role_of(const struct port_info *port) {
    static const struct {
        const char *name;
        enum role role;
    } names[] = {{"input_ids", ROLE_IDS},        {"input_word_ids", ROLE_IDS},    {"token_type_ids", ROLE_TYPES},
                 {"input_type_ids", ROLE_TYPES}, {"segment_ids", ROLE_TYPES},     {"attention_mask", ROLE_MASK},
                 {"input_mask", ROLE_MASK},      {"position_ids", ROLE_POSITIONS}};
    for (size_t i = 0; port->shape.rank == 2 && i < COUNT(names); i++)
        if (strcmp(port->name, names[i].name) == 0) return names[i].role;
    return ROLE_UNKNOWN;
}

static bool check_task(const struct signature *signature, const struct text_settings *settings, enum text_task task,
                       struct error *err) {
    if (task == TEXT_TOKENIZE) return true;
    bool has_ids = false;
    for (const struct port_info *port = signature->inputs; port < signature->inputs + signature->input_count; port++) {
        if (role_of(port) == ROLE_UNKNOWN)
            return error_set(err, ERR_INVALID, "its input '%s' %s is not one of a tokenizer's, such as input_ids",
                             port->name, shape_text(&port->shape).text);
        has_ids |= role_of(port) == ROLE_IDS;
    }
    if (!has_ids) return error_set(err, ERR_INVALID, "it has no input_ids");
    int position = task == TEXT_EMBED ? find_states(signature) : find_scores(signature);
    if (position < 0)
        return error_set(err, ERR_INVALID, "it has no output such as %s",
                         task == TEXT_EMBED ? "last_hidden_state or sentence_embedding" : "logits [batch, labels]");
    const struct shape *shape = &signature->outputs[position].shape;
    if (task == TEXT_RERANK && shape->rank > 1 && shape->dim[1] > 1)
        return error_set(err, ERR_INVALID, "it gives %d scores for a pair, not one", (int)shape->dim[1]);
    return task != TEXT_EMBED || shape->rank == 2 || !settings->pooling_problem ||
           error_set(err, ERR_UNSUPPORTED, "%s", settings->pooling_problem);
}

bool text_fits(const struct lease *lease, const struct text_settings *settings, enum text_task task,
               struct error *err) {
    return check_task(job_signature(snapshot_job(lease->snapshot)), settings, task, err) ||
           error_wrap(err, "it cannot %s", task_names[task]);
}

struct model_search {
    struct http_request *request;
    enum text_task task;
    struct choice {
        const char *model;
        int count;
        struct phrase names;
    } serving, fitting, ready; /* each is part of the one before; the last also have a tokenizer */
};

static void add_choice(struct choice *choice, const char *model, struct pool *pool) {
    if (!choice->count) choice->model = pool_format(pool, "%s", model);
    phrase_append(&choice->names, "%s%s", choice->count++ ? ", " : "", model);
}

static void consider(void *context, const struct version_status *status) {
    struct model_search *search = context;
    struct repository *repository = http_server(search->request)->repository;
    struct pool *pool = http_pool(search->request);
    struct lease lease, lender;
    struct error unused;
    if (status->is_default) add_choice(&search->serving, status->model, pool);
    if (!status->is_default ||
        !repository_acquire(repository, &(struct lease_request){status->model, VERSION_DEFAULT, .spares_canary = true},
                            &lease, &unused))
        return;
    const struct text_settings *settings = &lease_media(repository, &lease, &lender)->text;
    bool fits = text_fits(&lease, settings, search->task, &unused);
    if (fits) add_choice(&search->fitting, status->model, pool);
    if (fits && !settings->problem) add_choice(&search->ready, status->model, pool);
    lease_release(&lender);
    lease_release(&lease);
}

bool text_choose_model(struct http_request *request, const struct text_request *text, const char **out,
                       struct error *err) {
    const char *name = "";
    if (!read_word_member(text->body, "model", &name, err)) return false;
    if (*name) { /* Clients are used to the hub's OWNER/NAME. */
        *out = pool_format(http_pool(request), "%s", strchr(name, '/') ? strrchr(name, '/') + 1 : name);
        return *out || error_no_memory(err);
    }
    struct repository *repository = http_server(request)->repository;
    struct model_search search = {request, text->task};
    /* Otherwise the first model to load would answer for one that fits as well. */
    if (!repository_settled(repository) && !repository_ready(repository))
        return error_set(err, ERR_UNAVAILABLE, "models are still loading, so the request must name its 'model'");
    repository_visit(repository, NULL, consider, &search);
    /* A model that nearly fits is chosen too, so that the error can say what it lacks. */
    const struct choice *choice = search.ready.count     ? &search.ready
                                  : search.fitting.count ? &search.fitting
                                                         : &search.serving;
    *out = choice->model;
    if (choice->count == 1) return *out || error_no_memory(err);
    if (choice == &search.serving)
        return error_set(err, ERR_NOT_FOUND, "no model can %s; name one as 'model' to learn why",
                         task_names[text->task]);
    return error_set(err, ERR_INVALID, "several models can %s, so name one as 'model': %s", task_names[text->task],
                     choice->names.text);
}
