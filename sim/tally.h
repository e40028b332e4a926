/* The mean of a series and its confidence interval, without keeping the series. */
#ifndef LANES_SIM_TALLY_H
#define LANES_SIM_TALLY_H

#include <stddef.h>

/* All zero is an empty tally. */
struct tally {
    size_t count;
    double mean;
    double squared_error;
};

void tally_add(struct tally *tally, double value);

/* Half the width of the mean's 95% interval, by Student's t; 0 for fewer than two values. */
double tally_margin95(const struct tally *tally);

#endif
