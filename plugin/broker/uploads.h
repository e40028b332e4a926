/* Half-received packets. One is read only once there is room for all of it, in RAM or in the spool. */
#ifndef LANES_BROKER_UPLOADS_H
#define LANES_BROKER_UPLOADS_H

#include "broker/subscriber.h"

int uploads_begin(void *session, uint32_t length, void **token, void **bytes);
void uploads_progress(void *token, uint32_t received);
void uploads_end(void *token, bool taken);

bool uploads_is_waiting(const struct subscriber *publisher);
/* Whether one waits that neither RAM nor spool can take. */
bool uploads_want_room(const struct memory *memory);
/* Lets the publisher's upload go on if it can. Returns false if it can neither go on nor wait. */
bool uploads_review(struct subscriber *publisher);
void uploads_disconnected(struct subscriber *publisher);

#endif
