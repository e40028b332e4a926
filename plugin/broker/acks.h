/* Withholds a publisher's PUBACK, PUBREC and PUBCOMP, and sends them later in their original order.
 *
 * An ack leaves once no reason holds it or one before it. A connection's withheld acks end with it: the client resends.
 */
#ifndef LANES_BROKER_ACKS_H
#define LANES_BROKER_ACKS_H

#include <stdint.h>

struct lanes;
struct mosquitto_base_msg;
struct subscriber;

/* The connected client that published the message, or NULL. */
struct subscriber *acks_publisher_of(const struct mosquitto_base_msg *message);

/* Holds the publisher's acks from now on, until acks_committed() reaches `commit`. Commit numbers start at 1 and
 * grow. A message is queued for its subscribers just before its PUBACK, or at QoS 2 just before its PUBCOMP. */
void acks_await_commit(struct subscriber *publisher, uint64_t commit);
/* Every commit up to this one is on disk. */
void acks_committed(struct lanes *lanes, uint64_t commit);

/* The broker is about to send an ack. Returns what Mosquitto's hook does. */
int acks_due(struct subscriber *publisher, uint8_t command, uint16_t packet_id, uint8_t reason_code);
/* Sends withheld acks, whatever the pause but not ahead of their commit. */
void acks_send(struct subscriber *publisher, uint32_t most);
void acks_forget(struct subscriber *publisher);

#endif
