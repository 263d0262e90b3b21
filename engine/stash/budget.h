/* engine/stash/budget.h: keeps loads that run at once from each counting on the same free memory. */
#pragma once
#include "engine/stash/snapshot.h"

/* Sets `need` aside until budget_return, or fails with ERR_NO_MEMORY. Where other loads' claims are all that is in the
 * way, it waits for them. `device` is NULL for the host alone. */
MUST_USE bool budget_claim(struct device *device, struct memory_use need, struct error *err);
void budget_return(struct memory_use need);
