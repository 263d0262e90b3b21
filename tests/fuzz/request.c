/* Sends bodies to a server that runs in this process, on a loopback port that this process holds. */
#include "server/api/v2.h"
#include "server/server.h"
#include "tests/fuzz/fuzz.h"
#include <arpa/inet.h>
#include <curl/curl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A sample's first byte picks one, as a letter. seeds.py has them in the same order. */
static const char *const paths[] = {
    "v2/models/pair/infer",      "v2/models/lookup/infer", "v2/models/mask/infer",
    "v2/models/colour/infer",    "v1/models/pair:predict", "v1/models/colour:predict",
    "v1/models/colour:classify", "v1/embeddings",          "tokenize",
};
enum { END_OF_JSON = 0x1e }; /* stands between the JSON and the binary data, and becomes the header */

static struct settings settings;
static pthread_t thread;
static CURL *client;

static void *serve(void *unused) {
    struct error err;
    sigset_t all; /* libFuzzer's alarm is for its own thread. */
    sigfillset(&all);
    sigdelset(&all, SIGSEGV), sigdelset(&all, SIGBUS), sigdelset(&all, SIGFPE), sigdelset(&all, SIGABRT);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (!server_run(&settings, &err)) fuzz_fail(__FILE__, __LINE__, err.message);
    return unused;
}

static void stop(void) {
    curl_easy_cleanup(client);
    pthread_kill(thread, SIGINT);
    pthread_join(thread, NULL);
    settings_free(&settings);
}

static size_t discard(const char *data, size_t size, size_t count, void *context) {
    (void)data, (void)context;
    return size * count;
}

/* The status, or 0 for no reply. */
static long ask(const char *path) {
    char url[128];
    long status = 0;
    snprintf(url, sizeof url, "http://127.0.0.1:%d/%s", (int)settings.port, path);
    curl_easy_setopt(client, CURLOPT_URL, url);
    if (curl_easy_perform(client) == CURLE_OK) curl_easy_getinfo(client, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* The socket stays bound, and never listens, so the system gives the port to no other program. */
static int reserve_port(void) {
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int holder = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
    REQUIRE(bind(holder, (struct sockaddr *)&address, sizeof address) == 0);
    REQUIRE(getsockname(holder, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    return ntohs(address.sin_port);
}

static void start(void) {
    char *flags[] = {"models",       "--host=127.0.0.1", "--state=state",
                     "--device=cpu", "--threads=1",      "--model-control-mode=none"};
    struct error err;
    if (!settings_read(COUNT(flags), flags, &settings, &err)) fuzz_fail(__FILE__, __LINE__, err.message);
    settings.port = reserve_port();
    REQUIRE((client = curl_easy_init()) && pthread_create(&thread, NULL, serve, NULL) == 0);
    curl_easy_setopt(client, CURLOPT_PROXY, "");
    curl_easy_setopt(client, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(client, CURLOPT_WRITEFUNCTION, discard);
    for (int tries = 0; ask("v2/health/ready") != 200; usleep(20000)) REQUIRE(++tries < 5000);
    atexit(stop);
}

void fuzz_request(struct sample sample) {
    if (!client) start();
    if (!sample.size) return;
    size_t size = sample.size - 1;
    char *body = malloc(sample.size), header[80];
    REQUIRE(body);
    char *mark = memchr(memcpy(body, sample.data + 1, size), END_OF_JSON, size);
    struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
    if (mark) {
        memmove(mark, mark + 1, --size - (size_t)(mark - body));
        snprintf(header, sizeof header, JSON_LENGTH_HEADER ": %td", mark - body);
        headers = curl_slist_append(headers, header);
    }
    curl_easy_setopt(client, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(client, CURLOPT_POSTFIELDSIZE, (long)size);
    curl_easy_setopt(client, CURLOPT_POSTFIELDS, body);
    long status = ask(paths[(uint8_t)(*sample.data - 'a') % COUNT(paths)]);
    REQUIRE(status == 200 || (status >= 400 && status != 500));
    curl_slist_free_all(headers);
    free(body);
}
