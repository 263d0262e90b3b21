#include "server/cli/snapshot_client.h"
#include "server/codec/buffer.h"
#include "server/repository/files.h"
#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BAR_WIDTH = 30, REDRAW_NS = 100000000, MAX_FOLDER_DEPTH = 8, CONNECT_SECONDS = 10 };

struct transfer {
    const struct admin_call *call;
    CURL *curl;
    curl_mime *parts;
    FILE *upload;
    struct buffer reply;
    int64_t began, drawn;
    bool finished; /* the bar is full */
};

const char *url_escape(struct pool *pool, const char *text) {
    char *escaped = curl_easy_escape(NULL, text, 0);
    const char *copy = escaped ? pool_format(pool, "%s", escaped) : NULL;
    curl_free(escaped);
    return copy;
}

static long status_of(const struct transfer *transfer) {
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t receive(char *data, size_t size, size_t count, void *context) {
    struct transfer *transfer = context;
    if (transfer->call->download && status_of(transfer) == 200)
        return fwrite(data, size, count, transfer->call->download);
    buffer_add(&transfer->reply, data, size * count);
    return transfer->reply.failed ? 0 : count;
}

static int draw_progress(void *context, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
                         curl_off_t sent) {
    struct transfer *transfer = context;
    bool sending = transfer->call->path_count > 0;
    curl_off_t total = sending ? to_send : to_receive, done = sending ? sent : received;
    int64_t now = clock_ns();
    if (total <= 0 || transfer->finished || (done < total && now - transfer->drawn < REDRAW_NS)) return 0;
    transfer->drawn = now;
    transfer->finished = done >= total;
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '#', (size_t)(BAR_WIDTH * MIN(done, total) / total));
    fprintf(stderr, "\r[%-*s] %3d%%  %.1f of %.1f MB  %.0f MB/s ", BAR_WIDTH, bar, (int)(100 * done / total),
            (double)done / 1e6, (double)total / 1e6, (double)done * 1e3 / (double)MAX(now - transfer->began, 1));
    return 0;
}

static bool add_parts(struct transfer *transfer, const char *path, const char *name, int depth, struct error *err) {
    if (!is_folder(path)) {
        if (access(path, R_OK) != 0) return error_from_errno(err, errno, "cannot read %s", path);
        curl_mimepart *part = curl_mime_addpart(transfer->parts);
        return (part && !curl_mime_name(part, "file") && !curl_mime_filedata(part, path) &&
                !curl_mime_filename(part, name)) ||
               error_no_memory(err);
    }
    struct listing listing;
    if (depth == MAX_FOLDER_DEPTH) return error_set(err, ERR_INVALID, "%s lies too many folders deep", path);
    if (!listing_read(path, &listing)) return error_from_errno(err, errno, "cannot read %s", path);
    bool ok = true;
    for (int i = 0; ok && i < listing.count; i++) {
        const char *entry = listing_name(&listing, i);
        ok = add_parts(transfer, path_join(path, entry).text, depth ? path_join(name, entry).text : entry, depth + 1,
                       err);
    }
    listing_free(&listing);
    return ok;
}

static bool send_one_file(struct transfer *transfer, const char *path, struct error *err) {
    transfer->upload = fopen(path, "rbe");
    if (!transfer->upload) return error_from_errno(err, errno, "cannot read %s", path);
    curl_easy_setopt(transfer->curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(transfer->curl, CURLOPT_READDATA, transfer->upload);
    if (is_file(path)) curl_easy_setopt(transfer->curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)tree_bytes(path));
    return true;
}

static bool send_files(struct transfer *transfer, struct error *err) {
    const struct admin_call *call = transfer->call;
    /* PyTorch's exporter puts the weights of FILE in FILE.data. */
    struct path data = path_format("%s.data", call->paths[0]);
    bool alone = call->path_count == 1, has_data = alone && is_file(data.text);
    if (alone && !has_data && !is_folder(call->paths[0])) return send_one_file(transfer, call->paths[0], err);
    transfer->parts = curl_mime_init(transfer->curl);
    if (!transfer->parts) return error_no_memory(err);
    for (int i = 0; i < call->path_count; i++)
        if (!add_parts(transfer, call->paths[i], file_name(call->paths[i]), 0, err)) return false;
    if (has_data && !add_parts(transfer, data.text, file_name(data.text), 0, err)) return false;
    curl_easy_setopt(transfer->curl, CURLOPT_MIMEPOST, transfer->parts);
    return true;
}

static bool explain_refusal(const struct transfer *transfer, struct error *err) {
    json_t *body = json_loadb(transfer->reply.data ? transfer->reply.data : "", transfer->reply.size, 0, NULL);
    const char *message = json_string_value(json_object_get(body, "error"));
    error_set(err, ERR_INVALID, "%s (HTTP %ld)", message ? message : "the reply is not Hearth's", status_of(transfer));
    json_decref(body);
    return false;
}

static bool perform(struct transfer *transfer, struct error *err) {
    const struct admin_call *call = transfer->call;
    CURL *curl = transfer->curl;
    char cause[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_URL, call->url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, call->token);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, 1L << 20);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, draw_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, (long)!((call->path_count || call->download) && isatty(STDERR_FILENO)));
    /* The token for a server on this machine must not go to a proxy. */
    if (!getenv("no_proxy") && !getenv("NO_PROXY")) curl_easy_setopt(curl, CURLOPT_NOPROXY, "localhost,127.0.0.1,::1");
    if (call->json) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->json);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    if (transfer->drawn) fputc('\n', stderr);
    const char *type = NULL;
    curl_easy_getinfo(curl, CURLINFO_CONTENT_TYPE, &type);
    if (type && strcmp(type, "application/x-tar") == 0)
        fputs("The snapshot has several files, so this is a tar archive.\n", stderr);
    if (status_of(transfer) > 200) return explain_refusal(transfer, err);
    return result == CURLE_OK ||
           error_set(err, ERR_IO, "%s: %s", call->url, *cause ? cause : curl_easy_strerror(result));
}

bool admin_call_make(const struct admin_call *call, char **reply, struct error *err) {
    struct transfer transfer = {call, curl_easy_init(), .began = clock_ns()};
    bool ok = (transfer.curl || error_no_memory(err)) && (!call->path_count || send_files(&transfer, err)) &&
              perform(&transfer, err);
    buffer_add(&transfer.reply, "", 1);
    *reply = buffer_take(&transfer.reply);
    if (transfer.upload) fclose(transfer.upload);
    curl_easy_cleanup(transfer.curl);
    curl_mime_free(transfer.parts);
    if (ok && *reply) return true;
    free(*reply);
    *reply = NULL;
    return ok && error_no_memory(err);
}
