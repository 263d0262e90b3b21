/* engine/cuda/probe.h: made-up operands for one problem, on which its methods are checked and timed. One thread at a
 * time, which serves no requests. */
#pragma once
#include "engine/cuda/problem.h"

struct probe;

/* Notes the result of the problem's present method. It uses the lane's stream and its `fault`. */
MUST_USE bool probe_open(struct lane *lane, struct problem *problem, struct probe **out, struct error *err);
/* Accepts NULL. */
void probe_close(struct probe *probe);

/* Fails unless the method gives that result, in every element. */
MUST_USE bool probe_check(struct probe *probe, const struct method *method, struct error *err);
/* The least of a few timings, during which no lane ran; ERR_BUSY if there was no such moment. It stops early on a
 * method that is far from `to_beat`. */
MUST_USE bool probe_time(struct probe *probe, const struct method *method, double to_beat, double *seconds,
                         struct error *err);
