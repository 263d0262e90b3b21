/* Made-up operands, and a comparison of results. Given T. */
KERNEL(make_up, probe_parameters, 256) {
    const I64 at = (I64)blockIdx.x * blockDim.x + threadIdx.x;
    U32 hash = ((U32)at + p.seed) * 0x9e3779b1U;
    hash = (hash ^ hash >> 15) * 0x85ebca77U;
    hash = (hash ^ hash >> 13) * 0xc2b2ae3dU;
    if (at < p.count) ((T *)p.data)[at] = convert<T>((float)(int)hash * 0x1p-31F * p.size);
}

KERNEL(compare, probe_parameters, 256) {
    const I64 at = (I64)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= p.count) return;
    const float actual = widen(((const T *)p.data)[at]), expected = widen(((const T *)p.expected)[at]);
    if (!(fabsf(actual - expected) <= p.size * (1 + fabsf(expected)))) *p.differs = 1;
}
