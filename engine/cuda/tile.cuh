/* What tile.c passes to tile.cu. The maps are CUtensorMaps, of x as [rows, depth] or as an image, and of the weight as
 * [columns, taps, channels]. */
struct tile_arguments {
#ifdef __cplusplus
    alignas(128)
#else
    _Alignas(128)
#endif
        unsigned char x_map[128],
        weight_map[128];
    const void *bias, *residual; /* either may be null */
    void *out;
    int rows, columns, column_tiles;
    int slices, slices_per_tap; /* a slice is 128 bytes of depth */
    int stages, parts;          /* slices in flight; blocks of a cluster that share a tile's depth */
    int exchange_offset, barrier_offset;
    /* Of an image; `window_width` is 0 for a matrix. Height comes first. */
    int window_width, out_extent[2], stride[2], before[2], dilation[2];
};
