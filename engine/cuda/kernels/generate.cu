/* RANGE and DIMS: tensors that follow from a request's shapes. Given: the type OUT. */
KERNEL(range, range_parameters, MAP_THREADS) {
    const U32 position = blockIdx.x * blockDim.x + threadIdx.x;
    U32 rest = position;
    I64 value = p.start;
    NO_UNROLL for (int axis = 0; axis < p.rank; axis++) value += split(rest, p.extent[axis]) * p.step[axis];
    await_previous();
    if (position < p.count) ((OUT *)p.at.out)[position] = convert<OUT>(value);
}

KERNEL(dims, dims_parameters, KERNEL_DIMS) {
    await_previous();
    ((OUT *)p.at.out)[threadIdx.x] = convert<OUT>(p.element[threadIdx.x]);
}
