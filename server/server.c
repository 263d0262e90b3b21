#include "server/server.h"
#include "server/api/routes.h"
#include "server/base/heap.h"
#include "server/http/service.h"
#include "server/repository/repository.h"
#include "server/scheduler/scheduler.h"
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define SIGNAL_DEVICE_LOST SIGRTMIN

static void on_device_lost(void) { kill(getpid(), SIGNAL_DEVICE_LOST); }

static bool authorize_admin(struct server *server, const char *authorization, struct error *err) {
    return repository_authorize(server->repository, authorization, err);
}

static bool find_device(void *scheduler, const struct placement *placement, struct device **out, struct error *err) {
    return scheduler_device(scheduler, placement, out, err);
}

static void *attach_queue(void *scheduler, const char *model, int64_t version) {
    (void)scheduler, (void)model, (void)version;
    return queue_create();
}

static void detach_queue(void *scheduler, void *queue) {
    (void)scheduler;
    queue_destroy(queue);
}

static bool start_serving_parts(struct server *server, struct error *err) {
    const struct settings *settings = server->settings;
    struct scheduler_options scheduling = {settings->device, (int)settings->threads, on_device_lost};
    struct device *device; /* Opened now, so that a wrong --device stops the start instead of failing each model. */
    if (!scheduler_create(scheduling, &server->scheduler, err) ||
        !scheduler_device(server->scheduler, &(struct placement){0}, &device, err))
        return false;
    struct repository_options options = {
        .folders = settings->repositories.items,
        .folder_count = settings->repositories.count,
        .state = settings->state,
        .admin_token = settings->admin_token,
        .control = settings->control_mode,
        .poll_seconds = settings->poll_seconds,
        .load_models = settings->load_models.items,
        .load_model_count = settings->load_models.count,
        .strict_readiness = settings->strict_readiness,
        .threads = (int)settings->threads,
        .precision = settings->precision,
        .context = server->scheduler,
        .find_device = find_device,
        .attach = attach_queue,
        .detach = detach_queue,
    };
    return repository_start(&options, &server->repository, err);
}

static void note_failure(void *context, const struct version_status *status) {
    struct error *err = context;
    if (status->state == MODEL_UNAVAILABLE && !err->code)
        error_set(err, ERR_UNAVAILABLE, "--exit-on-error: model '%s': %s", status->model, status->reason);
}

/* True for a stop that was asked for. */
static bool wait_for_stop(struct server *server, const sigset_t *signals, struct error *err) {
    int number = -1;
    if (server->settings->exit_on_error) {
        while (number < 0 && !repository_settled(server->repository))
            number = sigtimedwait(signals, NULL, &(struct timespec){.tv_nsec = 20000000});
        err->code = ERR_NONE;
        if (number < 0) repository_visit(server->repository, NULL, note_failure, err);
        if (err->code) return false;
    }
    while (number < 0) {
        number = sigtimedwait(signals, NULL, &(struct timespec){HEAP_SWEEP_SECONDS});
        if (number >= 0) break;
        heap_sweep();
        spare_release(HEAP_SWEEP_SECONDS * INT64_C(1000000000));
    }
    return number != SIGNAL_DEVICE_LOST || error_set(err, ERR_DEVICE, "a device has failed, and needs a new process");
}

static void drain(struct server *server, struct http_service *service, bool asked, const struct error *err) {
    log_info("stopping: finishing the requests in hand");
    server->stopping = true;
    if (http_service_drain(service, server->settings->drain_seconds)) return;
    /* Threads are still at work, so nothing can be freed. Every change that was answered is already on disk. */
    log_warning("stopped with requests unfinished after %g s (drain_seconds)", server->settings->drain_seconds);
    if (!asked) log_error("%s", err->message);
    _exit(asked ? EXIT_SUCCESS : EXIT_FAILURE);
}

bool server_run(const struct settings *settings, struct error *err) {
    sigset_t stops, signals;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    signals = stops;
    sigaddset(&signals, SIGNAL_DEVICE_LOST);
    pthread_sigmask(SIG_BLOCK, &signals, NULL); /* Every later thread inherits this. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* A write past the file size limit then fails like any other. */

    struct server server = {settings};
    struct http_options options = {settings, route_tables, &server, authorize_admin};
    struct http_service *service;
    bool ok = http_service_create(&options, &service, err) && start_serving_parts(&server, err) &&
              http_service_start(service, err);
    if (ok) {
        ok = wait_for_stop(&server, &signals, err);
        sigdelset(&stops, SIGTERM); /* A second Ctrl-C ends it at once. */
        pthread_sigmask(SIG_UNBLOCK, &stops, NULL);
        drain(&server, service, ok, err);
    }
    http_service_destroy(service);
    repository_stop(server.repository);
    scheduler_destroy(server.scheduler);
    if (ok) log_info("stopped");
    return ok;
}
