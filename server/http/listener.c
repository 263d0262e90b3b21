#include "server/http/internal.h"
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_LINGERING = 256,
    LINGER_SECONDS = 5,
    SPARE_CONNECTIONS = 64, /* so that a full main port leaves the admin and metrics ports open */
    STOP = -1,
    HANDOVER = PORT_ROLES,
    FIRST_LINGERING,
};

struct listener {
    struct http_service *service;
    /* The ports by role, the pipe that brings sockets to linger on, then those sockets. */
    struct pollfd watched[FIRST_LINGERING + MOST_LINGERING];
    int64_t deadline[FIRST_LINGERING + MOST_LINGERING];
    int count, handover;
    pthread_t thread;
    bool running;
};

static bool open_port(struct listener *listener, enum port_role role, int64_t port, struct error *err) {
    static const char *const purposes[] = {"listening", "admin routes are", "metrics are"};
    const char *host = listener->service->options.settings->host;
    char number[NI_MAXSERV];
    snprintf(number, sizeof number, "%d", (int)port);
    struct addrinfo *found, *address;
    int problem = getaddrinfo(host, number, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem == EAI_MEMORY) return error_no_memory(err);
    if (problem) return error_set(err, ERR_INVALID, "cannot listen on host '%s': %s", host, gai_strerror(problem));
    /* A name such as localhost has both kinds of address, and every client reaches the IPv4 one. */
    for (address = found; address && address->ai_family != AF_INET;) address = address->ai_next;
    if (!address) address = found;

    int fd = listener->watched[role].fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool ok = (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
               setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0 &&
               bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0 &&
               getsockname(fd, address->ai_addr, &address->ai_addrlen) == 0) ||
              error_from_errno(err, errno, "cannot listen on %s port %s", host, number);
    if (ok) {
        bool bracketed = strchr(host, ':');
        getnameinfo(address->ai_addr, address->ai_addrlen, NULL, 0, number, sizeof number, NI_NUMERICSERV);
        log_info("%s on %s://%s%s%s:%s", purposes[role], listener->service->key ? "https" : "http",
                 bracketed ? "[" : "", host, bracketed ? "]" : "", number);
    }
    freeaddrinfo(found);
    return ok;
}

bool listener_create(struct http_service *service, struct error *err) {
    const struct settings *settings = service->options.settings;
    struct listener *listener = service->listener = calloc(1, sizeof *listener);
    if (!listener) return error_no_memory(err);
    *listener = (struct listener){service, .count = FIRST_LINGERING, .handover = -1};
    for (int i = 0; i < listener->count; i++) listener->watched[i] = (struct pollfd){-1, POLLIN};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return error_from_errno(err, errno, "cannot make a pipe");
    listener->watched[HANDOVER].fd = ends[0];
    listener->handover = ends[1];
    return open_port(listener, PORT_MAIN, settings->port, err) &&
           (!settings->admin_port || open_port(listener, PORT_ADMIN, settings->admin_port, err)) &&
           (!settings->metrics_port || open_port(listener, PORT_METRICS, settings->metrics_port, err));
}

static void linger_on(struct listener *listener, int socket) {
    if (listener->count == (int)COUNT(listener->watched)) {
        close(socket);
        return;
    }
    shutdown(socket, SHUT_WR);
    listener->deadline[listener->count] = clock_ns() + LINGER_SECONDS * INT64_C(1000000000);
    listener->watched[listener->count++] = (struct pollfd){socket, POLLIN};
}

static void drop_what_lingerers_send(struct listener *listener) {
    int64_t now = clock_ns();
    for (int i = listener->count - 1; i >= FIRST_LINGERING; i--) {
        struct pollfd *each = &listener->watched[i];
        static char unused[1 << 18]; /* MSG_TRUNC drops the bytes without touching it */
        bool ended = each->revents && recv(each->fd, unused, sizeof unused, MSG_TRUNC | MSG_DONTWAIT) <= 0;
        if (!ended && now < listener->deadline[i]) continue;
        close(each->fd);
        *each = listener->watched[--listener->count];
        listener->deadline[i] = listener->deadline[listener->count];
    }
}

static void turn_away(struct listener *listener, int socket) {
    static const char body[] = "{\"error\":\"the server has all the connections that max_connections allows\"}";
    if (!listener->service->key)
        dprintf(socket,
                "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\n"
                "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
                strlen(body), body);
    linger_on(listener, socket);
}

/* Gives a waiting connection to the loop that has the fewest. False when none waits. */
static bool accept_one(struct listener *listener, enum port_role role) {
    struct http_service *service = listener->service;
    struct http_connection accepted = {.role = role, .address_size = sizeof accepted.address};
    accepted.socket = accept4(listener->watched[role].fd, (struct sockaddr *)&accepted.address, &accepted.address_size,
                              SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted.socket < 0) {
        if (errno != EMFILE && errno != ENFILE && errno != ENOMEM && errno != ENOBUFS) return false;
        log_warning("cannot accept a connection: out of file descriptors or memory");
        poll(NULL, 0, 200); /* The port stays readable, so trying again at once would spin. */
        return false;
    }
    struct http_loop *emptiest = service->loops;
    int64_t open = 0, limit = service->max_connections + (role == PORT_MAIN ? 0 : SPARE_CONNECTIONS);
    for (struct http_loop *loop = service->loops; loop < service->loops + service->loop_count; loop++) {
        open += loop->connection_count;
        if (loop->connection_count < emptiest->connection_count) emptiest = loop;
    }
    struct http_connection *connection = open < limit ? malloc(sizeof *connection) : NULL;
    if (connection)
        loop_adopt(emptiest, memcpy(connection, &accepted, sizeof accepted));
    else if (open < limit)
        close(accepted.socket);
    else
        turn_away(listener, accepted.socket);
    return true;
}

static void *listen_until_stopped(void *context) {
    enum { ACCEPTS_A_TURN = 64 };
    struct listener *listener = context;
    pthread_setname_np(pthread_self(), "hearth-listen");
    for (;;) {
        if (poll(listener->watched, (nfds_t)listener->count, listener->count > FIRST_LINGERING ? 1000 : -1) < 0)
            continue;
        drop_what_lingerers_send(listener);
        for (enum port_role role = 0; role < PORT_ROLES; role++)
            for (int i = 0; i < ACCEPTS_A_TURN && listener->watched[role].revents && accept_one(listener, role);) i++;
        int socket;
        struct pollfd *handover = &listener->watched[HANDOVER];
        if (!handover->revents || read(handover->fd, &socket, sizeof socket) != sizeof socket) continue;
        if (socket == STOP) return NULL;
        linger_on(listener, socket);
    }
}

bool listener_start(struct listener *listener, struct error *err) {
    int problem = pthread_create(&listener->thread, NULL, listen_until_stopped, listener);
    listener->running = !problem;
    return !problem || error_from_errno(err, problem, "cannot start a thread");
}

void listener_linger(struct listener *listener, int socket) {
    if (write(listener->handover, &socket, sizeof socket) != sizeof socket) close(socket);
}

void listener_stop(struct listener *listener) {
    if (!listener || !listener->running) return;
    listener_linger(listener, STOP);
    pthread_join(listener->thread, NULL);
    listener->running = false;
}

void listener_destroy(struct listener *listener) {
    if (!listener) return;
    for (int i = 0; i < listener->count; i++)
        if (listener->watched[i].fd >= 0) close(listener->watched[i].fd);
    if (listener->handover >= 0) close(listener->handover);
    free(listener);
}
