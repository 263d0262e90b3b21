#include "engine/stash/budget.h"
#include "engine/base/host.h"
#include "engine/stash/spare.h"
#include <pthread.h>

/* Asking the system takes longer than a load this small. */
enum { NEGLIGIBLE = 1 << 20, MEBIBYTE = 1 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;
static struct memory_use claimed;

static bool refuse(const char *memory, size_t need, size_t available, struct error *err) {
    return error_set(err, ERR_NO_MEMORY, "the weights need %zu MiB more of %s memory, but only %zu MiB is available",
                     CEIL_DIV(need, MEBIBYTE), memory, available / MEBIBYTE);
}

bool budget_claim(struct device *device, struct memory_use need, struct error *err) {
    bool ok = true;
    pthread_mutex_lock(&lock);
    for (;;) {
        size_t host = need.host > NEGLIGIBLE ? host_memory_available() : SIZE_MAX;
        if (claimed.host + need.host > host && spare_release(0)) continue;
        size_t on_device = device && need.device ? device_memory_available(device) : SIZE_MAX;
        if (need.host > host) ok = refuse("host", need.host, host, err);
        if (need.device > on_device) ok = refuse(device_name(device), need.device, on_device, err);
        if (!ok || (claimed.host <= host - need.host && claimed.device <= on_device - need.device)) break;
        pthread_cond_wait(&returned, &lock);
    }
    if (ok) claimed = (struct memory_use){claimed.host + need.host, claimed.device + need.device};
    pthread_mutex_unlock(&lock);
    return ok;
}

void budget_return(struct memory_use need) {
    pthread_mutex_lock(&lock);
    claimed = (struct memory_use){claimed.host - need.host, claimed.device - need.device};
    pthread_cond_broadcast(&returned);
    pthread_mutex_unlock(&lock);
}
