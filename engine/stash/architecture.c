#include "engine/stash/architecture.h"
#include "engine/base/file.h"
#include "engine/base/json.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool architecture_read(const char *checkpoint, json_t **out, struct error *err) {
    enum { MOST_BYTES = 16 << 20 };
    /* A file of any other name may lie among other models' files. */
    const char *name = file_name(checkpoint);
    bool is_main_file = !strcmp(name, "model.safetensors") || !strcmp(name, "model.safetensors.index.json");
    char *path, *text = NULL;
    *out = NULL;
    if (asprintf(&path, "%.*s%sconfig.json", (int)(strlen(checkpoint) - (is_main_file ? strlen(name) : 0)), checkpoint,
                 is_main_file ? "" : "/") < 0)
        return error_no_memory(err);
    struct open_file file = {.descriptor = -1};
    struct error problem;
    bool ok = access(path, F_OK) != 0 ||
              (file_open_regular(path, &file, &problem) && file_read_whole(&file, MOST_BYTES, &text, &problem) &&
               json_read(text, file.bytes, 0, out, NULL, &problem)) ||
              !error_may_pass(&problem); /* one that is not JSON says nothing */
    if (!ok) *err = problem;
    if (file.descriptor >= 0) close(file.descriptor);
    free(text);
    free(path);
    return ok;
}

/* Releases of transformers leave out different defaults, and spell some in different types. */
static bool differ(const json_t *a, const json_t *b) {
    if (json_is_number(a) && json_is_number(b)) return json_number_value(a) != json_number_value(b);
    bool comparable = (json_is_string(a) && json_is_string(b)) || (json_is_boolean(a) && json_is_boolean(b));
    return comparable && !json_equal(a, b);
}

bool architecture_check(const json_t *exported, const char *checkpoint, struct error *err) {
    static const char *const keys[] = {"activation",
                                       "activation_function",
                                       "classifier_activation",
                                       "hidden_act",
                                       "hidden_activation",
                                       "n_head",
                                       "n_heads",
                                       "num_attention_heads",
                                       "num_heads",
                                       "layer_norm_eps",
                                       "layer_norm_epsilon",
                                       "norm_eps",
                                       "rms_norm_eps",
                                       "position_embedding_type",
                                       "global_rope_theta",
                                       "local_rope_theta",
                                       "rope_theta",
                                       "classifier_pooling",
                                       "is_decoder",
                                       "local_attention",
                                       "pad_token_id",
                                       "sliding_window"};
    json_t *own = NULL;
    bool ok = !exported || architecture_read(checkpoint, &own, err);
    for (size_t i = 0; ok && own && i < COUNT(keys); i++)
        if (differ(json_object_get(exported, keys[i]), json_object_get(own, keys[i])))
            ok = error_set(err, ERR_INVALID,
                           "its config.json has another '%s' than the model was exported with; send the ONNX export of "
                           "these weights instead",
                           keys[i]);
    json_decref(own);
    return ok;
}
