/* The mean of a series and its confidence interval, without keeping the series. */
#ifndef LANES_SIM_MOMENTS_H
#define LANES_SIM_MOMENTS_H

#include <stddef.h>

/* All zero is an empty moments. */
struct moments {
    size_t count;
    double mean;
    double squared_error;
};

void moments_add(struct moments *moments, double value);

/* Half the width of the mean's 95% interval, by Student's t; 0 for fewer than two values. */
double moments_margin95(const struct moments *moments);

#endif
