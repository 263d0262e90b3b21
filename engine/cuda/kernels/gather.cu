/* GATHER and GATHER_ND. Given: LANES, the types DATA, INDEX and OUT, COORDINATES and PAGED. */

template <int N> DEVICE void gather_some(const gather_parameters &p) {
    int offsets[1][3];
    const int count = claim(p.walk, offsets);
    await_previous();
    if (count == 0) return;
    const DATA *data = (const DATA *)p.at.in[0];
    I64 offset = offsets[0][1];
    bool valid = true;
    UNROLL for (int axis = 0; axis < COORDINATES; axis++) {
        const I64 given = ((const INDEX *)p.at.in[1])[offsets[0][2] + axis * p.coordinate_stride];
        I64 index = given < 0 ? given + p.extent[axis] : given;
        if ((U64)index >= (U64)p.extent[axis]) {
            report_fault(p.at.fault, p.step, given, p.extent[axis]);
            valid = false;
            break;
        }
        if (PAGED) {
            data = ((const DATA *const *)p.at.in[0])[index >> p.page_shift];
            index &= (1LL << p.page_shift) - 1;
        }
        offset += index * p.stride[axis];
    }
    const auto found = valid ? load_or_repeat<DATA, N>(data, offset, p.walk.axis[0].stride[1]) : vector<DATA, N>();
    DATA values[N];
    UNROLL for (int i = 0; i < N; i++) values[i] = found[i];
    store<OUT>(p.at.out, offsets[0][0], values);
}

KERNEL(gather, gather_parameters, MAP_THREADS) {
    if (p.walk.vectored)
        gather_some<LANES>(p);
    else
        gather_some<1>(p);
}
