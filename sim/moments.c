#include "sim/moments.h"

#include <math.h>

/* Welford's method. */
void moments_add(struct moments *moments, double value)
{
    double error = value - moments->mean;

    moments->count++;
    moments->mean += error / (double)moments->count;
    moments->squared_error += error * (value - moments->mean);
}

static double t_975(size_t freedom)
{
    static const double exact[] = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306};
    double inverse = 1.0 / (double)freedom;

    if (freedom <= sizeof exact / sizeof *exact)
        return exact[freedom - 1];
    /* Abramowitz and Stegun, 26.7.5. */
    return 1.95996 + inverse * (2.37227 + inverse * (2.8225 + inverse * 2.5558));
}

double moments_margin95(const struct moments *moments)
{
    if (moments->count < 2)
        return 0;
    size_t freedom = moments->count - 1;
    return t_975(freedom) * sqrt(moments->squared_error / (double)freedom / (double)moments->count);
}
