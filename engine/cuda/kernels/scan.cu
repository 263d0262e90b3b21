/* SCAN. Given: the types X and OUT. A warp takes one line, 32 elements at a time. */
KERNEL(scan, scan_parameters, 32 * SCAN_WARPS) {
    typedef decltype(widen(X())) number;
    const U32 line = blockIdx.x * SCAN_WARPS + threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    int offsets[2];
    locate(p.lines, least(line, p.lines.count - 1), offsets);
    await_previous();
    if (line >= p.lines.count) return;
    auto place = [&](int i) { return p.reverse ? p.length - 1 - i : i; };
    number carried = 0;
    for (int first = 0; first < p.length; first += 32) {
        const int i = first + lane, term = i - p.exclusive;
        number sum = 0;
        if (term >= 0 && i < p.length) sum = widen(((const X *)p.at.in[0])[offsets[1] + place(term) * p.in_stride]);
        UNROLL for (int distance = 1; distance < 32; distance *= 2) {
            const number earlier = shuffle(sum, (lane - distance) & 31);
            if (lane >= distance) sum += earlier;
        }
        sum += carried;
        carried = shuffle(sum, 31);
        if (i < p.length) ((OUT *)p.at.out)[offsets[0] + place(i) * p.out_stride] = convert<OUT>(sum);
    }
}
