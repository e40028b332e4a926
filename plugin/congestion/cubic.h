/* The window that TCP CUBIC would have (RFC 9438), in packets. */
#pragma once

#include "base/time.h"

struct cubic {
    double window;
    double peak; /* Before the last loss */
    double reno; /* What Reno would have, which is more on a short link */
    instant_t reduced_at;
};

/* This window has met a loss. */
void cubic_reduce(struct cubic *cubic, double window, instant_t now);
/* A round has ended that used its window. */
void cubic_grow(struct cubic *cubic, instant_t now);
