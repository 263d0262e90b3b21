/* `hearth snapshot`: the admin routes from a shell. */
#include "config/options.h"
#include "server/cli/cli.h"
#include "server/cli/snapshot_check.h"
#include "server/cli/snapshot_client.h"
#include "server/repository/state.h"
#include "server/repository/token.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct invocation {
    const char *url, *admin_token, *state, *repository;
    const char *version, *traffic, *over, *names, *if_live, *format, *slice, *device;
    double share; /* `traffic` as a number */
    struct text_list arguments;
    struct pool pool;
    const struct action *action;
    const char *const *operands;
    int operand_count;
};

#define AT(field) offsetof(struct invocation, field)
static const struct option table[] = {
    {"url", OPTION_TEXT, AT(url), "http://127.0.0.1:8000", "the server, or its admin port"},
    {"admin_token", OPTION_TEXT, AT(admin_token), NULL, "the token; HEARTH_ADMIN_TOKEN keeps it out of `ps`"},
    {"state", OPTION_TEXT, AT(state), NULL, "reads the token from the server's --state folder"},
    {"repository", OPTION_TEXT, AT(repository), NULL, "reads it from the default state folder of `hearth serve DIR`"},
    {"version", OPTION_TEXT, AT(version), NULL, "a version other than the default"},
    {"traffic", OPTION_TEXT, AT(traffic), NULL, "load: 0 only makes it resident, and 0.1 a canary"},
    {"over", OPTION_TEXT, AT(over), NULL, "load, check: the snapshot that supplies the missing variables"},
    {"names", OPTION_TEXT, AT(names), NULL, "load, check: `job` vouches that a partial file uses the job's names"},
    {"if_live", OPTION_TEXT, AT(if_live), NULL, "load, rollback, assign: only if this snapshot is live"},
    {"format", OPTION_TEXT, AT(format), NULL, "save: safetensors or oneflow"},
    {"slice", OPTION_TEXT, AT(slice), NULL, "read, assign: as in NumPy, such as 0:4,:"},
    {"device", OPTION_TEXT, AT(device), "cpu", "check: where to load it"},
    {"arguments", OPTION_LIST, AT(arguments)},
};
/* Only the first few, which find the server, also come from the environment. */
enum { CONNECTION_OPTIONS = 4, ANY = INT32_MAX };

struct action {
    const char *name, *operands, *help;
    int least, most; /* operands */
    bool (*run)(struct invocation *invocation, struct error *err);
    const char *flags; /* those that it takes, each between spaces, besides the connection's */
    const char *method;
    const char *collection, *verb; /* the route is MODEL/collection/SECOND OPERAND/verb, less what is absent */
};

static bool find_token(struct invocation *invocation, struct error *err) {
    if (invocation->admin_token) return true;
    if (!invocation->state && !invocation->repository)
        return error_set(
            err, ERR_UNAUTHORIZED,
            "set HEARTH_ADMIN_TOKEN, or say where the server keeps its token, with --repository DIR (as in "
            "`hearth serve DIR`) or --state DIR");
    struct path state =
        invocation->state ? path_format("%s", invocation->state) : state_default_folder(invocation->repository);
    if (!*state.text)
        return error_set(err, ERR_NOT_FOUND, "the repository %s has no state folder", invocation->repository);
    char *token = pool_allocate(&invocation->pool, TOKEN_SIZE, 1);
    invocation->admin_token = token;
    return token ? file_read_line(state_token_file(state.text).text, token, TOKEN_SIZE, err) : error_no_memory(err);
}

/* Appends `before` and the escaped `text`, if there is any. NULL stays NULL. */
static const char *extend(struct pool *pool, const char *url, const char *before, const char *text) {
    if (!text || !url) return url;
    const char *escaped = url_escape(pool, text);
    return escaped ? pool_format(pool, "%s%s%s", url, before, escaped) : NULL;
}

static const char *make_url(struct invocation *invocation, const struct action *action, bool if_live_in_query) {
    struct pool *pool = &invocation->pool;
    int length = (int)strlen(invocation->url) - has_suffix(invocation->url, "/");
    const char *url = pool_format(pool, "%.*s/admin/models", length, invocation->url);
    url = extend(pool, url, "/", invocation->operand_count > 0 ? invocation->operands[0] : NULL);
    url = extend(pool, url, "/versions/", invocation->version);
    url = extend(pool, url, "/", action->collection);
    url = extend(pool, url, "/", invocation->operand_count > 1 ? invocation->operands[1] : NULL);
    url = extend(pool, url, "/", action->verb);
    url = extend(pool, url, "?slice=", invocation->slice);
    return extend(pool, url,
                  invocation->slice ? "&if_live=" : "?if_live=", if_live_in_query ? invocation->if_live : NULL);
}

/* Tensors go out as they came: a JSON library would round their numbers, and refuse NaN. */
static void print_reply(const char *text, bool is_tensor) {
    json_t *reply = is_tensor ? NULL : json_loads(text, 0, NULL);
    if (!reply || json_dumpf(reply, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12)) != 0) fputs(text, stdout);
    if (*text) putchar('\n');
    json_decref(reply);
}

static bool call(struct invocation *invocation, const struct action *action, struct admin_call request, bool prints,
                 struct error *err) {
    char *reply;
    if (!find_token(invocation, err)) return false;
    request.method = action->method;
    request.token = invocation->admin_token;
    request.url = make_url(invocation, action, strcmp(action->name, "assign") == 0);
    if (!request.url) return error_no_memory(err);
    if (!admin_call_make(&request, &reply, err)) return false;
    if (prints) print_reply(reply, strcmp(action->name, "read") == 0);
    free(reply);
    return true;
}

static bool run_plain(struct invocation *invocation, struct error *err) {
    return call(invocation, invocation->action, (struct admin_call){0}, true, err);
}

static bool read_traffic(struct invocation *invocation, struct error *err) {
    char *end;
    invocation->share = strtod(invocation->traffic, &end);
    return (!*end && invocation->share >= 0 && invocation->share <= 1) ||
           error_set(err, ERR_INVALID, "--traffic is '%s': expected a number from 0 to 1, such as 0.1",
                     invocation->traffic);
}

static bool run_with_options(struct invocation *invocation, struct error *err) {
    json_t *traffic = invocation->traffic ? json_real(invocation->share) : NULL;
    if (invocation->traffic && !traffic) return error_no_memory(err);
    json_t *body = json_pack("{so* ss* ss* ss* ss*}", "traffic", traffic, "over", invocation->over, "names",
                             invocation->names, "if_live", invocation->if_live, "format", invocation->format);
    char *text = body ? json_write(body, 0) : NULL;
    bool ok = text ? call(invocation, invocation->action, (struct admin_call){.json = text}, true, err)
                   : error_set(err, ERR_INVALID, "an option is not UTF-8 text");
    free(text);
    json_decref(body);
    return ok;
}

static struct admin_call files_after_the_name(const struct invocation *invocation) {
    return (struct admin_call){.paths = invocation->operands + 2, .path_count = invocation->operand_count - 2};
}

static bool run_with_files(struct invocation *invocation, struct error *err) {
    return call(invocation, invocation->action, files_after_the_name(invocation), true, err);
}

static const struct action *find_action(const char *name);

static bool run_load(struct invocation *invocation, struct error *err) {
    if (invocation->traffic && !read_traffic(invocation, err)) return false;
    if (invocation->operand_count == 2) return run_with_options(invocation, err);
    if (!call(invocation, find_action("upload"), files_after_the_name(invocation), false, err)) return false;
    return run_with_options(invocation, err) ||
           error_wrap(err, "'%s' was uploaded, and stays until it is deleted, but was not loaded",
                      invocation->operands[1]);
}

static bool run_download(struct invocation *invocation, struct error *err) {
    const char *path = invocation->operands[2];
    if (strcmp(path, "-") == 0)
        return call(invocation, invocation->action, (struct admin_call){.download = stdout}, false, err);
    FILE *file = fopen(path, "wbxe");
    if (!file) return error_from_errno(err, errno, "cannot create %s", path);
    bool ok = call(invocation, invocation->action, (struct admin_call){.download = file}, false, err);
    if (fclose(file) != 0 && ok) ok = error_from_errno(err, errno, "cannot write %s", path);
    if (!ok) unlink(path);
    return ok;
}

static bool run_check(struct invocation *invocation, struct error *err) {
    if (invocation->names && strcmp(invocation->names, "job") != 0)
        return error_set(err, ERR_INVALID, "--names can only be job");
    return snapshot_check(&(struct trial_load){invocation->operands[0], invocation->operands[1], invocation->over,
                                               invocation->device, invocation->names != NULL},
                          err);
}

static const struct action actions[] = {
    {"models", "", "every version, with what is live and resident", 0, 0, run_plain, "", "GET"},
    {"list", "MODEL", "its snapshots", 1, 1, run_plain, " version ", "GET", "snapshots"},
    {"history", "MODEL", "the changes that have been made", 1, 1, run_plain, " version ", "GET", "history"},
    {"upload", "MODEL NAME FILE...", "sends files, or a folder", 3, ANY, run_with_files, " version ", "PUT",
     "snapshots"},
    {"load", "MODEL NAME [FILE...]", "makes it live, after uploading any files", 2, ANY, run_load,
     " version traffic over names if_live ", "POST", "snapshots", "load"},
    {"rollback", "MODEL", "goes one step back", 1, 1, run_with_options, " version if_live ", "POST", "rollback"},
    {"unload", "MODEL NAME", "frees it", 2, 2, run_with_options, " version ", "POST", "snapshots", "unload"},
    {"delete", "MODEL NAME", "removes an upload", 2, 2, run_plain, " version ", "DELETE", "snapshots"},
    {"save", "MODEL NAME", "stores the live variables under a new name", 2, 2, run_with_options, " version format ",
     "POST", "snapshots", "save"},
    {"download", "MODEL NAME FILE", "writes it to a new file, or with - to standard output", 3, 3, run_download,
     " version ", "GET", "snapshots", "file"},
    {"variables", "MODEL", "the live snapshot's variables", 1, 1, run_plain, " version ", "GET", "variables"},
    {"read", "MODEL VARIABLE", "prints it as a V2 tensor", 2, 2, run_plain, " version slice ", "GET", "variables"},
    {"assign", "MODEL VARIABLE FILE", "assigns the V2 tensor in FILE", 3, 3, run_with_files, " version slice if_live ",
     "PUT", "variables"},
    {"check", "MODEL FILE", "whether FILE would load; MODEL is a path, and no server is needed", 2, 2, run_check,
     " over names device "},
};

static const struct action *find_action(const char *name) {
    for (size_t i = 0; i < COUNT(actions); i++)
        if (strcmp(actions[i].name, name) == 0) return &actions[i];
    return NULL;
}

static bool choose_action(struct invocation *invocation, const struct options *options, struct error *err) {
    if (!invocation->arguments.count) return error_set(err, ERR_INVALID, "name an action: see hearth snapshot --help");
    const struct action *action = invocation->action = find_action(invocation->arguments.items[0]);
    if (!action)
        return error_set(err, ERR_INVALID, "unknown action '%s': see hearth snapshot --help",
                         invocation->arguments.items[0]);
    invocation->operands = invocation->arguments.items + 1;
    invocation->operand_count = invocation->arguments.count - 1;
    if (invocation->operand_count < action->least || invocation->operand_count > action->most)
        return error_set(err, ERR_INVALID, "usage: hearth snapshot %s %s", action->name, action->operands);
    for (const struct option *option = table + CONNECTION_OPTIONS; option->help; option++)
        if (options_given(options, option->name) && !strstr(action->flags, path_format(" %s ", option->name).text))
            return error_set(err, ERR_INVALID, "`%s` does not take the option %s", action->name, option->name);
    return true;
}

static bool run(int count, char *arguments[], struct error *err) {
    struct invocation invocation = {0};
    struct options options = {table, COUNT(table), &invocation, &invocation.pool}, connection = options;
    connection.count = CONNECTION_OPTIONS;
    bool ok = options_set_defaults(&options, err) && options_read_environment(&connection, err) &&
              options_read_flags(&options, count, arguments, "arguments", err) &&
              choose_action(&invocation, &options, err) && invocation.action->run(&invocation, err);
    pool_free(&invocation.pool);
    return ok;
}

static void print_help(void) {
    puts("Usage: hearth snapshot ACTION ... [options]\n\nActions:");
    for (const struct action *action = actions; action < actions + COUNT(actions); action++)
        printf("  %-30s%s\n", path_format("%s %s", action->name, action->operands).text, action->help);
    puts("\nOptions; the first four may also be HEARTH_URL and so on:");
    options_print_help(table, COUNT(table));
}

const struct command snapshot_command = {"snapshot", "Upload, load, roll back, save and edit a server's weights", run,
                                         print_help};
