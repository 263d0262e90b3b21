/* What probe.c passes to probe.cu. */
struct probe_parameters {
    void *data;
    const void *expected;
    int *differs;
    long long count;
    float size; /* the amplitude of what is made up, or the tolerance of a comparison */
    unsigned seed;
};
