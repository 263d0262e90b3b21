/* tests/unit/engine/random_graph.h: seeded graphs of mixed ops, with two inputs whose symbols are rows and length. */
#pragma once
#include "tests/unit/support/trial.h"

trial_builder build_random_graph;
