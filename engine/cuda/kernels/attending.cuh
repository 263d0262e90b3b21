/* The rules that both attention kernels follow. Given: FILLS, and FILL, at or below which a mask then replaces a score.
 */
DEVICE float masked(float score, float mask) { return FILLS && mask <= FILL ? mask : score + mask; }

/* Turns a row's weighted sums into its results, given its highest score and its total weight. */
struct quotient {
    float factor;
    bool cleared; /* an empty row, whose only other scores are NaNs */

    DEVICE quotient(const attention_parameters &p, float top, float total) {
        const bool empty = p.zero_empty_rows && top == -INFINITE;
        factor = empty ? 0 : 1 / total, cleared = empty && total != 0;
    }
    DEVICE float operator()(float sum) const { return cleared ? 0 : sum * factor; }
};
