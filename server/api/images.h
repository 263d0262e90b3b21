/* server/api/images.h: encoded images in place of an input's tensor. A protocol notes where they lie in the body, and
 * the invocation decodes them on a worker thread. */
#pragma once
#include "server/api/invocation.h"

/* Whether {"b64": ...} comes next, in any depth of arrays. */
bool images_are_next(const struct cursor *cursor);
/* Each adds rows to the input at `position`. This takes base64 strings or {"b64": ...}, in any depth of arrays. */
MUST_USE bool images_add_json(struct invocation *invocation, int position, struct cursor *cursor, struct error *err);
/* Files, each after its length in four bytes. */
MUST_USE bool images_add_packed(struct invocation *invocation, int position, struct span bytes, struct error *err);
/* Binds each input that has images. */
MUST_USE bool images_decode(struct invocation *invocation, struct error *err);

/* Whether an image is all that the model needs, and whether it then gives scores. */
bool takes_image(struct repository *repository, const struct lease *lease, bool *classifies);
http_handler handle_classify;
