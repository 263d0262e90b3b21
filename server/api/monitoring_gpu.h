/* server/api/monitoring_gpu.h: what NVIDIA's management library says of the machine's GPUs. Any thread may ask. */
#pragma once

enum gpu_measure {
    GPU_UTILIZATION, /* 0 to 1 */
    GPU_TOTAL_BYTES,
    GPU_USED_BYTES,
    GPU_WATTS,
    GPU_LIMIT_WATTS,
    GPU_JOULES, /* since the driver was loaded */
    GPU_MEASURES,
};

struct gpu_reading {
    char uuid[96];
    double measures[GPU_MEASURES]; /* NAN for one that this GPU does not report */
};

/* Returns how many GPUs it has read: none where there is no driver. */
int gpus_read(struct gpu_reading readings[], int room);
