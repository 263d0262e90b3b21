#include "server/api/invocation.h"
#include "server/api/images.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool begin_part(struct invocation *invocation, struct part *part, struct error *err) {
    struct pool *pool = http_pool(invocation->request);
    invocation->inputs =
        POOL_NEW(pool, struct tensor, invocation->signature->input_count + invocation->signature->optional_count);
    if (!part || !invocation->inputs) return error_no_memory(err);
    part->invocation = invocation;
    part->inputs = invocation->inputs;

    invocation->last_part = part;
    return true;
}

bool invocation_add_part(struct invocation *invocation, struct error *err) {
    struct part *last = invocation->last_part;
    return begin_part(invocation, last->next = POOL_NEW(http_pool(invocation->request), struct part, 1), err);
}

bool invocation_choose_job(struct invocation *invocation, const char *name, struct error *err) {
    int count;
    invocation->job_name = name;
    if (!snapshot_find_job(invocation->lease.snapshot, name, &invocation->job, err))
        return err->code == ERR_NOT_FOUND && error_wrap(err, "model '%s'", invocation->lease.model);
    invocation->signature = &snapshot_jobs(invocation->lease.snapshot, &count)[invocation->job].signature;
    invocation->config = invocation->job ? NULL : invocation->lease.settings->triton;
    return begin_part(invocation, &invocation->first_part, err);
}

bool invocation_choose_snapshot(struct invocation *invocation, const char *name, struct error *err) {
    struct lease chosen;
    if (!lease_for_inference(invocation->request, invocation->model, name, &chosen, err)) return false;
    lease_release(&invocation->lease);
    invocation->lease = chosen;
    return invocation_choose_job(invocation, invocation->job_name, err);
}

bool invocation_keep(struct invocation *invocation, void *block, size_t bytes, struct error *err) {
    if (block && POOL_APPEND(http_pool(invocation->request), invocation->blocks, invocation->block_count, block))
        return http_reserve(invocation->request, bytes, err);
    free(block);
    return error_no_memory(err);
}

bool invocation_bind(struct invocation *invocation, const char *name, const struct tensor *tensor, struct error *err) {
    int position;
    if (!find_port(invocation->signature, invocation->config, SIDE_INPUT, name, &position, err)) return false;
    struct tensor *input = &invocation->inputs[position];
    if (input->data) return error_set(err, ERR_INVALID, "input '%s' is given twice", name);
    *input = *tensor;
    return triton_adapt_shape(invocation->config, SIDE_INPUT, invocation->signature->inputs[position].name,
                              &input->shape, err);
}

bool invocation_allocate(struct invocation *invocation, const char *name, struct tensor *tensor, struct error *err) {
    return shape_check(&tensor->shape, err) && http_reserve(invocation->request, tensor_bytes(tensor), err) &&
           tensor_allocate(tensor, tensor->dtype, &tensor->shape, err) &&
           invocation_keep(invocation, tensor->data, 0, err) && invocation_bind(invocation, name, tensor, err);
}

static void free_inputs(struct invocation *invocation) {
    while (invocation->block_count) free(invocation->blocks[--invocation->block_count]);
}

static void release(void *state) {
    struct invocation *invocation = state;
    free_inputs(invocation);
    for (struct part *part = &invocation->first_part; part; part = part->next) {
        for (int i = 0; part->task.finished_at && !part->task.call.error.code && i < invocation->output_count; i++)
            tensor_free(&part->outputs[i]);
        tensor_free(&part->summary);
    }
    lease_release(&invocation->lease);
}

static void record_success(const struct invocation *invocation, struct statistics *statistics, int64_t now) {
    int64_t rows = 0, started_at = now, finished_at = 0;
    for (const struct part *part = &invocation->first_part; part; part = part->next) {
        rows += MAX(part->task.rows, 1);
        started_at = MIN(started_at, part->task.started_at);
        finished_at = MAX(finished_at, part->task.finished_at);
    }
    const int64_t marks[] = {invocation->began_at, invocation->first_part.task.queued_at, started_at, finished_at, now};
    statistics_add_success(statistics, rows, marks);
}

/* Records the outcome, and lets go of the snapshot, which a client that reads slowly must not keep resident. */
static bool conclude(struct invocation *invocation, bool ok, struct error *err) {
    struct lease *lease = &invocation->lease;
    struct statistics *statistics = queue_statistics(lease->attachment);
    int64_t now = clock_ns();
    ok = http_add_header(invocation->request, SNAPSHOT_HEADER, lease->snapshot_name, err) && ok;
    if (ok) {
        record_success(invocation, statistics, now);
    } else {
        statistics_add_failure(statistics, invocation->reason, now - invocation->began_at);
        if (err->code != ERR_NOT_FOUND) error_wrap(err, "model '%s'", lease->model);
    }
    lease_record(lease, ok, now - invocation->began_at);
    lease_release(lease);
    free_inputs(invocation);
    return ok;
}

static bool adapt_outputs(struct invocation *invocation, struct error *err) {
    for (struct part *part = &invocation->first_part; invocation->config && part; part = part->next)
        for (int i = 0; i < invocation->output_count; i++)
            if (!triton_adapt_shape(invocation->config, SIDE_OUTPUT, invocation->signature->outputs[i].name,
                                    &part->outputs[i].shape, err))
                return false;
    return true;
}

/* Only the items of a tensor list are parts that the client knows of. */
static bool blame_part(const struct invocation *invocation, const struct part *part, struct error *err) {
    int item = 0;
    for (const struct part *each = &invocation->first_part; each != part; each = each->next) item++;
    return invocation->first_part.next && !invocation->protocol->summarize && error_wrap(err, "item %d", item);
}

static bool answer(struct http_request *request, struct error *err) {
    struct invocation *invocation = http_state(request);
    for (const struct part *part = &invocation->first_part; part; part = part->next) {
        if (!part->task.call.error.code) continue;
        *err = part->task.call.error;
        invocation->reason = part->task.reason;
        return conclude(invocation, blame_part(invocation, part, err), err);
    }

    return conclude(invocation, adapt_outputs(invocation, err) && invocation->protocol->write(invocation, err), err);
}

static struct part *part_of(struct queued_task *task) {
    return (struct part *)((char *)task - offsetof(struct part, task));
}

static bool has_large_answer(const struct invocation *invocation) {
    enum { LARGEST_QUICK_TEXT = 256 << 10 }; /* is written in about a fifth of a millisecond */
    size_t size = 0;
    for (const struct part *part = &invocation->first_part; part && !part->task.call.error.code; part = part->next) {
        if (part->summary.data) size += tensor_json_size(&part->summary, true);
        for (int i = 0; !part->summary.data && i < invocation->signature->output_count; i++)
            size += tensor_json_size(&part->outputs[i], true);
    }
    return size > LARGEST_QUICK_TEXT;
}

static bool is_abandoned(struct queued_task *task) { return http_abandoned(part_of(task)->invocation->request); }

static void on_done(struct queued_task *task) {
    struct part *part = part_of(task);
    struct invocation *invocation = part->invocation;
    if (invocation->protocol->summarize && !task->call.error.code) {
        if (!invocation->protocol->summarize(invocation, part, &task->call.error)) task->reason = FAILED_OTHER;
        for (int i = 0; i < invocation->signature->output_count; i++) tensor_free(&part->outputs[i]);
    }
    if (--invocation->unfinished_parts == 0) http_resume(invocation->request, answer, has_large_answer(invocation));
}

static bool check_inputs(const struct invocation *invocation, const struct queued_task *task, struct error *err) {
    const struct tensor *inputs = task->call.inputs;
    const struct port_info *ports = invocation->signature->inputs;
    for (int i = 0; i < invocation->signature->input_count; i++)
        if (!inputs[i].data)
            return error_set(err, ERR_INVALID, "input '%s' (%s %s) is missing", ports[i].name,
                             dtype_name(ports[i].dtype), shape_text(&ports[i].shape).text);
    if (!job_check_inputs(task_job(task), inputs, err)) return false;
    for (int i = 1; invocation->config && invocation->config->max_batch_size && i < invocation->signature->input_count;
         i++)
        if (inputs[i].shape.dim[0] != inputs[0].shape.dim[0])
            return error_set(err, ERR_INVALID, "inputs '%s' and '%s' differ in batch size: %" PRId64 " and %" PRId64,
                             ports[0].name, ports[i].name, inputs[0].shape.dim[0], inputs[i].shape.dim[0]);
    return true;
}

static void interpret(struct queued_task *task) {
    snapshot_interpret(task->snapshot, task->job, &task->call, part_of(task)->invocation->watch);
}

/* On a worker's thread: the interpreter is slow, and a lane has other requests to serve. */
static bool answer_watch(struct http_request *request, struct error *err) {
    for (struct part *part = &((struct invocation *)http_state(request))->first_part; part; part = part->next) {
        part->task.started_at = clock_ns();
        interpret(&part->task);
        part->task.finished_at = clock_ns();
        part->task.reason = FAILED_BACKEND;
    }
    return answer(request, err);
}

static void prepare_task(const struct invocation *invocation, struct part *part) {
    static const struct triton_config no_config;
    const struct triton_config *config = invocation->config ? invocation->config : &no_config;
    const struct model_settings *settings = invocation->lease.settings;
    uint64_t priority = invocation->priority, timeout_us = invocation->timeout_us;
    if (!priority || (config->priority_levels && priority > (uint64_t)config->priority_levels))
        priority = config->default_priority ? (uint64_t)config->default_priority : UINT64_MAX;
    if (config->timeout_us && (!timeout_us || timeout_us > (uint64_t)config->timeout_us))
        timeout_us = (uint64_t)config->timeout_us;

    struct queued_task *task = &part->task;
    task->call.inputs = part->inputs;
    task->call.outputs = part->outputs;
    int count;
    const struct job *job = snapshot_jobs(invocation->lease.snapshot, &count)[invocation->job].job;
    task->call.max_rows = job_piece_rows(job, part->inputs, settings->max_rows);
    task->queue = invocation->lease.attachment;
    task->snapshot = invocation->lease.snapshot;
    task->job = invocation->job;
    task->run = http_server(invocation->request)->settings->eager ? interpret : NULL;
    task->max_rows = settings->max_rows;
    task->max_delay_ns = settings->max_delay_us * 1000;
    task->max_queue = config->max_queue ? config->max_queue : http_server(invocation->request)->settings->max_queue;
    task->priority = priority;
    task->timeout_ns = (int64_t)MIN(timeout_us, INT64_MAX / 2000) * 1000;
    task->abandoned = is_abandoned;
    task->done = on_done;
    task->queued_at = clock_ns();
}

static bool run(struct http_request *request, struct error *err) {
    struct scheduler *scheduler = http_server(request)->scheduler;
    struct invocation *invocation = http_state(request);
    struct part *first = &invocation->first_part;
    if (invocation->image_count && !images_decode(invocation, err)) return conclude(invocation, false, err);
    invocation->output_count = invocation->protocol->summarize ? 0 : invocation->signature->output_count;
    for (struct part *part = first; part; part = part->next) {
        invocation->outputs = part->outputs =
            POOL_NEW(http_pool(request), struct tensor, invocation->signature->output_count);
        if (!part->outputs) return conclude(invocation, error_no_memory(err), err);
        prepare_task(invocation, part);
        if (!check_inputs(invocation, &part->task, err))
            return conclude(invocation, blame_part(invocation, part, err), err);
        invocation->unfinished_parts = ++invocation->part_count;
    }
    if (invocation->watch) {
        http_defer(request);
        http_resume(request, answer_watch, true);
        return true;
    }
    bool has_run = scheduler_run_if_tiny(scheduler, &first->task);
    if (has_run && !first->next && !invocation->protocol->summarize && !has_large_answer(invocation))
        return answer(request, err);
    http_defer(request);
    if (has_run) {
        on_done(&first->task);
    } else if (!scheduler_submit(scheduler, &first->task, err)) {
        invocation->reason = first->task.reason;
        return conclude(invocation, false, err);
    }
    for (struct part *part = first->next; part; part = part->next) {
        struct queued_task *task = &part->task;
        task->max_queue = INT64_MAX; /* A request is admitted whole, by its first part. */
        if (scheduler_run_if_tiny(scheduler, task) || !scheduler_submit(scheduler, task, &task->call.error))
            on_done(task);
    }
    return true;
}

bool invoke_model(struct http_request *request, const struct protocol *protocol, const char *model, void *details,
                  struct error *err) {
    struct invocation *invocation = POOL_NEW(http_pool(request), struct invocation, 1);
    if (!invocation) return error_no_memory(err);
    invocation->request = request;
    invocation->protocol = protocol;
    invocation->model = model;
    invocation->details = details;
    invocation->began_at = clock_ns();
    invocation->reason = FAILED_OTHER;
    if (!lease_for_inference(request, model, NULL, &invocation->lease, err)) return false;
    http_set_state(request, invocation, release);
    if (!invocation_choose_job(invocation, http_parameter(request, "job"), err) || !protocol->read(invocation, err))
        return conclude(invocation, false, err);
    if (!invocation->image_count) return run(request, err);
    http_defer(request); /* Even a small file can take long to decode. */
    http_resume(request, run, true);
    return true;
}

bool invoke(struct http_request *request, const struct protocol *protocol, struct error *err) {
    return invoke_model(request, protocol, http_parameter(request, "model"), NULL, err);
}
