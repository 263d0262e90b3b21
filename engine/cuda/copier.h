/* engine/cuda/copier.h: threads that share a lane's large copies to and from its staging area. One core moves a tenth
 * of what the bus does, so for images and hidden states it would take longer than the model. One thread at a time. */
#pragma once
#include "engine/base/macros.h"

struct copier;

/* NULL, which the others accept, for no helpers or without memory. */
struct copier *copier_open(int helpers);
void copier_close(struct copier *copier);
/* As memcpy. The caller takes its share, and never waits for a helper to wake. */
void copier_copy(struct copier *copier, void *to, const void *from, size_t bytes);
