/* server/media/files.h: the JSON files of a Hugging Face folder, as the readers of media.h share them. */
#pragma once
#include "server/media/media.h"

struct media_files {
    const char *folders[3];          /* where to look, best first; the rest are NULL */
    struct model_settings *settings; /* its pool holds what is read, and its digest counts it */
    json_t *config;                  /* config.json, or NULL */
};

/* Each of these three gives NULL for a file that is in none of the folders. The caller owns a reference to JSON. */
MUST_USE bool media_file_text(struct media_files *files, const char *name, struct pool *pool, const char **path,
                              char **out, struct error *err);
MUST_USE bool media_file_read(struct media_files *files, const char *name, json_t **out, struct error *err);
/* Makes the contents of a tokenizer.json from vocab.txt. `config` is tokenizer_config.json, or NULL. */
MUST_USE bool tokenizer_from_list(struct media_files *files, const json_t *config, json_t **out, struct error *err);

/* Each takes NULL for the object, and a null for a missing member. */
const char *member_text(const json_t *object, const char *key, const char *otherwise);
bool member_flag(const json_t *object, const char *key, bool otherwise);
/* Also gives `otherwise` for what is not from 0 to INT32_MAX, since configurations spell "no limit" as 1e30. */
int64_t member_count(const json_t *object, const char *key, int64_t otherwise);

/* These record a fault of the folder's files as the settings' problem, and fail only for model.yaml or a fault that may
 * pass. */
MUST_USE bool text_settings_read(struct media_files *files, struct media *out, struct error *err);
MUST_USE bool image_settings_read(struct media_files *files, struct media *out, struct error *err);
MUST_USE bool media_keep_problem(struct media_files *files, const struct error *problem, const char **out,
                                 struct error *err);
