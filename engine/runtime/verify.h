/* engine/runtime/verify.h: holds one step to the reference kernel, on that step's own inputs. End to end, random
 * weights hide even a swap of queries and keys. */
#pragma once
#include "engine/runtime/plan.h"
#include "engine/runtime/report.h"

/* The step has just run, and the lane is idle. Sets the report's distance and tolerance. */
MUST_USE bool verify_step(const struct run *run, const struct planned_step *planned, variable_reader *read,
                          void *context, struct step_report *report, struct error *err);
