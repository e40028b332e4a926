#include "sim/tally.h"

#include <math.h>

/* Welford's method. */
void tally_add(struct tally *tally, double value)
{
    double error = value - tally->mean;

    tally->count++;
    tally->mean += error / (double)tally->count;
    tally->squared_error += error * (value - tally->mean);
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

double tally_margin95(const struct tally *tally)
{
    if (tally->count < 2)
        return 0;
    size_t freedom = tally->count - 1;
    return t_975(freedom) * sqrt(tally->squared_error / (double)freedom / (double)tally->count);
}
