/* engine/engine.h: all of the engine that the server sees.
 *
 * Open a device, open a model on it as a snapshot, and run calls with the snapshot's weights on one of the device's
 * lanes. Further snapshots of the model share its job, and every tensor that they have in common. */
#pragma once
#include "engine/base/digest.h"
#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/host.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/pace.h"
#include "engine/base/pool.h"
#include "engine/base/tensor.h"
#include "engine/parallel/placement.h"
#include "engine/runtime/call.h"
#include "engine/runtime/device.h"
#include "engine/runtime/report.h"
#include "engine/stash/snapshot.h"
#include "engine/stash/spare.h"
