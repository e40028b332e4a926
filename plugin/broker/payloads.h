/* Charges stored messages to the budget, and moves their payloads to the spool and back. */
#ifndef LANES_BROKER_PAYLOADS_H
#define LANES_BROKER_PAYLOADS_H

#include "broker/subscriber.h"

void payloads_added(struct memory *memory, struct mosquitto_base_msg *message);
void payloads_removed(struct memory *memory, struct mosquitto_base_msg *message);
bool payloads_release(struct memory *memory, void *payload);
void payloads_piece_done(void *memory, struct spool_piece *piece, uint8_t *address);

/* Starts a write to the spool if one is due. */
void payloads_spill(struct memory *memory);

/* As memory_read(), but for whether the message can be started. */
ptrdiff_t payloads_prepare(struct subscriber *reader, const struct mosquitto_base_msg *message);
void payloads_wake_readers(struct memory *memory);
void payloads_forget_reader(struct subscriber *reader);

#endif
