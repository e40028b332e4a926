/* ngtcp2's own structures, for what its interface does not tell. Include this after any other header of ngtcp2. */
#pragma once

#include <ngtcp2/ngtcp2_crypto.h>

/* A private header has the same name and guard as that public one. */
#undef NGTCP2_CRYPTO_H
#include <ngtcp2_conn.h>
