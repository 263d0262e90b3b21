/* A health check for images that have no curl. */
#include "config/settings.h"
#include "server/cli/cli.h"
#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool ask(const struct settings *settings, struct error *err) {
    bool anywhere = strcmp(settings->host, "0.0.0.0") == 0 || strcmp(settings->host, "::") == 0;
    bool bracketed = !anywhere && strchr(settings->host, ':');
    struct phrase url = {""};
    phrase_append(&url, "http%s://%s%s%s:%" PRId64 "/v2/health/ready", settings->tls_certificate ? "s" : "",
                  bracketed ? "[" : "", anywhere ? "localhost" : settings->host, bracketed ? "]" : "", settings->port);
    CURL *curl = curl_easy_init();
    if (!curl) return error_no_memory(err);
    curl_easy_setopt(curl, CURLOPT_URL, url.text);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, 5L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    /* The certificate is for the public name, and nothing secret is sent. */
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_cleanup(curl);
    if (result == CURLE_OK) return putchar('\n') != EOF;
    return error_set(err, ERR_UNAVAILABLE, "%s: %s", url.text,
                     result == CURLE_HTTP_RETURNED_ERROR ? "not ready" : curl_easy_strerror(result));
}

static bool health(int count, char *arguments[], struct error *err) {
    /* Settings must name a repository, of which this needs nothing. */
    char *with_repository[count + 1], any[] = ".";
    with_repository[0] = any;
    memcpy(with_repository + 1, arguments, (size_t)count * sizeof *arguments);
    struct settings settings;
    bool ok = settings_read(count + 1, with_repository, &settings, err) && ask(&settings, err);
    settings_free(&settings);
    return ok;
}

static void print_help(void) {
    puts("Usage: hearth health [FLAGS]\n\n"
         "Exits with status 0 if the server on this machine is ready. It finds the server by the flags, variables and\n"
         "--config file that 'hearth serve' takes.");
}

const struct command health_command = {"health", "Ask whether the server is ready", health, print_help};
