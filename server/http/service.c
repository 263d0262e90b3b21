#include "config/text_file.h"
#include "server/http/internal.h"
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>

enum { MOST_BLOCKING_THREADS = 32 };

/* Leaves descriptors for models and uploads, however many clients come. */
static int64_t connections_possible(int64_t wanted) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return wanted;
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        limit.rlim_cur = limit.rlim_max;
    int64_t descriptors = (int64_t)MIN(limit.rlim_cur, INT32_MAX), possible = MAX(descriptors - 512, descriptors / 2);
    if (possible < wanted) log_warning("the limit on open files allows only %d connections", (int)possible);
    return MIN(wanted, possible);
}

static bool read_tls_files(struct http_service *service, struct error *err) {
    const struct settings *settings = service->options.settings;
    return !settings->tls_certificate ||
           (text_file_read(settings->tls_certificate, &service->pool, &service->certificate, err) &&
            text_file_read(settings->tls_key, &service->pool, &service->key, err));
}

static bool start_threads(struct http_service *service, struct error *err) {
    int cores = host_cores(), wanted = (int)service->options.settings->http_threads;
    int count = wanted ? wanted : MIN(MAX(cores / 2, MIN(cores, 2)), 16);
    service->computing = workers_create("hearth-codec", cores);
    service->blocking = workers_create("hearth-admin", MOST_BLOCKING_THREADS);
    service->loops = aligned_alloc(_Alignof(struct http_loop), (size_t)count * sizeof(struct http_loop));
    if (!service->computing || !service->blocking || !service->loops) return error_no_memory(err);
    while (service->loop_count < count)
        if (!loop_start(&service->loops[service->loop_count++], service, err)) return false;
    return true;
}

bool http_service_create(const struct http_options *options, struct http_service **out, struct error *err) {
    struct http_service *service = *out = calloc(1, sizeof *service);
    if (!service) return error_no_memory(err);
    service->options = *options;
    /* Request ids count up from a random start, so that those of replicas and restarts differ. */
    uint64_t first_id;
    if (getrandom(&first_id, sizeof first_id, 0) == sizeof first_id) service->next_request_id = first_id;
    service->max_connections = connections_possible(options->settings->max_connections);
    if (read_tls_files(service, err) && start_threads(service, err) && listener_create(service, err)) return true;
    http_service_destroy(service);
    *out = NULL;
    return false;
}

bool http_service_start(struct http_service *service, struct error *err) {
    return listener_start(service->listener, err);
}

static bool is_idle(const struct http_service *service) {
    for (int i = 0; i < service->loop_count; i++)
        if (service->loops[i].request_count) return false;
    return true;
}

bool http_service_drain(struct http_service *service, double seconds) {
    service->draining = true;
    for (int i = 0; i < service->loop_count; i++) loop_wake(&service->loops[i]);
    int64_t deadline = clock_ns() + (int64_t)(seconds * 1e9);
    do {
        /* The first pause lets requests that are already on their way get their 503. */
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
        if (is_idle(service)) return true;
    } while (clock_ns() < deadline);
    return false;
}

void http_service_destroy(struct http_service *service) {
    if (!service) return;
    listener_stop(service->listener);
    for (int i = 0; i < service->loop_count; i++) loop_stop(&service->loops[i]);
    workers_destroy(service->computing);
    workers_destroy(service->blocking);
    listener_destroy(service->listener);
    pool_free(&service->pool);
    free(service->loops);
    free(service);
}
