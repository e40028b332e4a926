#include "congestion/cubic.h"

#include <math.h>

/* The RFC's constants. */
#define SCALE 0.4
#define KEPT 0.7
#define RENO_STEP (3 * (1 - KEPT) / (1 + KEPT))
#define MOST_GROWTH 1.5
#define LEAST_WINDOW 2

void cubic_reduce(struct cubic *cubic, double window, instant_t now)
{
    double kept = fmax(window * KEPT, LEAST_WINDOW);
    *cubic = (struct cubic){.window = kept, .peak = kept / KEPT, .reno = kept, .reduced_at = now};
}

void cubic_grow(struct cubic *cubic, instant_t now)
{
    double past_peak_s = to_seconds(now - cubic->reduced_at) - cbrt(cubic->peak * (1 - KEPT) / SCALE);
    double curve = cubic->peak + SCALE * past_peak_s * past_peak_s * past_peak_s;
    cubic->reno += RENO_STEP;
    cubic->window = fmin(fmax(curve, cubic->reno), cubic->window * MOST_GROWTH);
}
