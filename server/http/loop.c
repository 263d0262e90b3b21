#include "server/base/heap.h"
#include "server/http/internal.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* Holds a request's headers. The library clears it for each request, so more would slow small ones down. */
    CONNECTION_MEMORY = 32 * 1024,
    /* How long a connection may stall once its client has hung up, or the server is stopping. */
    SHORT_PATIENCE_SECONDS = 2,
    /* While events come about this close together, polling for the next costs less than falling asleep. */
    BRISK_NS = 40000,
};

void loop_wake(struct http_loop *loop) { eventfd_write(loop->doorbell, 1); }

void loop_post(struct http_loop *loop, struct work *work) {
    loop->posting++;
    struct work *newest = atomic_load(&loop->mailbox);
    do work->next = newest;
    while (!atomic_compare_exchange_weak(&loop->mailbox, &newest, work));
    if (!newest) loop_wake(loop);
    loop->posting--;
}

static void read_mail(struct http_loop *loop) {
    if (!atomic_load(&loop->mailbox)) return;
    struct work *oldest = NULL, *next;
    for (struct work *work = atomic_exchange(&loop->mailbox, NULL); work; work = next) {
        next = work->next;
        work->next = oldest;
        oldest = work;
    }
    for (struct work *work = oldest; work; work = next) {
        next = work->next;
        work->run(work);
    }
}

static void shorten_patience(struct http_connection *connection) {
    /* The library counts from the last activity, and starts afresh only where there was no timeout. */
    MHD_set_connection_option(connection->handle, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    MHD_set_connection_option(connection->handle, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)SHORT_PATIENCE_SECONDS);
}

static void forget(struct http_connection *connection) {
    LIST_REMOVE(connection, link);
    connection->loop->connection_count--;
    free(connection);
}

static struct http_connection *on_started(struct http_loop *loop, struct MHD_Connection *handle) {
    int socket = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct http_connection *connection = LIST_FIRST(&loop->arriving);
    while (connection->socket != socket) connection = LIST_NEXT(connection, link);
    LIST_REMOVE(connection, link);
    LIST_INSERT_HEAD(&loop->connections, connection, link);
    connection->handle = handle;
    /* The library does not watch a socket whose request is waiting, so hang-ups are watched for here. */
    epoll_ctl(loop->epoll, EPOLL_CTL_ADD, socket,
              &(struct epoll_event){EPOLLRDHUP | EPOLLONESHOT, {.ptr = connection}});
    if (loop->service->draining) shorten_patience(connection);
    return connection;
}

static void on_closed(struct http_loop *loop, struct http_connection *connection) {
    epoll_ctl(loop->epoll, EPOLL_CTL_DEL, connection->socket, NULL);
    int copy = connection->unread_body ? fcntl(connection->socket, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy >= 0) listener_linger(loop->service->listener, copy);
    forget(connection);
}

static void on_connection(void *loop, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode event) {
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *slot = on_started(loop, handle);
    else
        on_closed(loop, *slot);
}

/* By the end of its next run, the library has either started the connection or closed the socket. */
static void on_arrival(struct work *work) {
    struct http_connection *connection = CONTAINER_OF(work, struct http_connection, arrival);
    LIST_INSERT_HEAD(&connection->loop->arriving, connection, link);
    MHD_add_connection(connection->loop->daemon, connection->socket, (struct sockaddr *)&connection->address,
                       connection->address_size);
}

static void take_turn(struct http_loop *loop) {
    read_mail(loop);
    MHD_run(loop->daemon);
    for (struct http_connection *failed = LIST_FIRST(&loop->arriving), *next; failed; failed = next) {
        next = LIST_NEXT(failed, link);
        forget(failed);
    }
}

void loop_adopt(struct http_loop *loop, struct http_connection *connection) {
    connection->loop = loop;
    connection->arrival.run = on_arrival;
    loop->connection_count++;
    loop_post(loop, &connection->arrival);
}

static void wait_for_events(struct http_loop *loop, int milliseconds) {
    struct epoll_event events[64];
    const int64_t start = clock_ns();
    int count = 0;
    while (milliseconds && loop->is_brisk && clock_ns() - start < BRISK_NS &&
           !(count = epoll_wait(loop->epoll, events, COUNT(events), 0)))
        sched_yield();
    if (!count) count = epoll_wait(loop->epoll, events, COUNT(events), milliseconds);
    if (milliseconds) loop->is_brisk = clock_ns() - start < 4 * BRISK_NS; /* waking up is part of the wait */
    for (int i = 0; i < count; i++) {
        struct http_connection *connection =
            events[i].data.ptr; /* NULL for the doorbell and the library's own events */
        if (!connection) continue;
        connection->hung_up = true;
        shorten_patience(connection);
    }
}

/* Among threads that want a core, Linux 6.12 and later give one with a shorter slice its turn sooner. */
static void ask_for_short_slices(void) {
    enum { RESET_ON_FORK = 1, SLICE_NS = 300000 };
    struct { /* sched_attr, which glibc declares only from 2.41 */
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes;
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 || attributes.policy != SCHED_OTHER)
        return;
    attributes.flags |= RESET_ON_FORK, attributes.runtime = SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void *serve_until_stopped(void *context) {
    enum { BUSY_TURNS_BETWEEN_LOOKS = 16 };
    struct http_loop *loop = context;
    pthread_setname_np(pthread_self(), "hearth-http");
    ask_for_short_slices();
    bool draining = false;
    for (unsigned turn = 0; !loop->stopping || loop->request_count || loop->mailbox; turn++) {
        MHD_UNSIGNED_LONG_LONG due;
        int milliseconds = MHD_get_timeout(loop->daemon, &due) == MHD_YES ? (int)MIN(due, INT_MAX) : -1;
        if (milliseconds || turn % BUSY_TURNS_BETWEEN_LOOKS == 0) wait_for_events(loop, milliseconds);
        if (!draining && loop->service->draining) {
            draining = true;
            struct http_connection *connection;
            LIST_FOREACH (connection, &loop->connections, link) shorten_patience(connection);
        }
        take_turn(loop);
        heap_note_use();
    }
    return NULL;
}

static size_t keep_escapes(void *context, struct MHD_Connection *handle, char *text) {
    (void)context, (void)handle;
    return strlen(text);
}

static __attribute__((format(printf, 2, 0))) void log_library(void *context, const char *format, va_list arguments) {
    (void)context;
    char text[512];
    vsnprintf(text, sizeof text, format, arguments);
    log_debug("http: %.*s", (int)strcspn(text, "\n"), text);
}

static struct MHD_Daemon *start_daemon(struct http_loop *loop) {
    const struct http_service *service = loop->service;
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_TURBO |
                     MHD_USE_ERROR_LOG | (service->key ? MHD_USE_TLS : 0);
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY},
        {MHD_OPTION_CONNECTION_LIMIT, INT_MAX}, /* the listener keeps the count */
        {MHD_OPTION_CONNECTION_TIMEOUT, (intptr_t)ceil(service->options.settings->idle_seconds)},
        {MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1},
        {service->key ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, 0, service->key},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, service->certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END},
    };
    return MHD_start_daemon(flags, 0, NULL, NULL, request_step, loop,      //
                            MHD_OPTION_EXTERNAL_LOGGER, log_library, NULL, //
                            MHD_OPTION_NOTIFY_COMPLETED, request_end, loop, MHD_OPTION_NOTIFY_CONNECTION, on_connection,
                            loop, MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL, MHD_OPTION_ARRAY, options,
                            MHD_OPTION_END);
}

bool loop_start(struct http_loop *loop, struct http_service *service, struct error *err) {
    const struct settings *settings = service->options.settings;
    *loop = (struct http_loop){service, .epoll = epoll_create1(EPOLL_CLOEXEC),
                               .doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (loop->epoll < 0 || loop->doorbell < 0) return error_from_errno(err, errno, "cannot make an event loop");
    errno = 0;
    loop->daemon = start_daemon(loop);
    if (!loop->daemon && errno == ENOMEM) return error_no_memory(err);
    if (!loop->daemon && service->key)
        return error_set(err, ERR_INVALID,
                         "cannot use TLS: %s and %s must be a PEM certificate and its unencrypted key",
                         settings->tls_certificate, settings->tls_key);
    if (!loop->daemon) return error_from_errno(err, errno ? errno : EIO, "cannot start libmicrohttpd");
    int library = MHD_get_daemon_info(loop->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    /* Each ring is an edge of its own, so the doorbell never has to be read. */
    if (epoll_ctl(loop->epoll, EPOLL_CTL_ADD, loop->doorbell, &(struct epoll_event){EPOLLIN | EPOLLET}) != 0 ||
        epoll_ctl(loop->epoll, EPOLL_CTL_ADD, library, &(struct epoll_event){EPOLLIN}) != 0)
        return error_from_errno(err, errno, "cannot make an event loop");
    int problem = pthread_create(&loop->thread, NULL, serve_until_stopped, loop);
    loop->running = !problem;
    return !problem || error_from_errno(err, problem, "cannot start a thread");
}

void loop_stop(struct http_loop *loop) {
    loop->stopping = true;
    if (loop->running) {
        loop_wake(loop);
        pthread_join(loop->thread, NULL);
    }
    while (loop->posting) sched_yield();
    if (loop->daemon) MHD_stop_daemon(loop->daemon);
    if (loop->epoll >= 0) close(loop->epoll);
    if (loop->doorbell >= 0) close(loop->doorbell);
}
