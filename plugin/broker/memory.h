/* The memory budget and the spool, as the rest of the plugin uses them. */
#ifndef LANES_BROKER_MEMORY_H
#define LANES_BROKER_MEMORY_H

#include "memory/figures.h"
#include <stddef.h>

struct lanes;
struct mosquitto_base_msg;
struct spool_buffer;
struct subscriber;

int memory_start(struct lanes *lanes);
void memory_stop(struct lanes *lanes);
/* Before the timers of each turn. */
void memory_turn(struct lanes *lanes);
void memory_connected(struct subscriber *subscriber);
void memory_disconnected(struct subscriber *subscriber);
void memory_session_ended(struct subscriber *subscriber);

struct memory_figures memory_figures(const struct lanes *lanes);
bool memory_is_paused(const struct subscriber *publisher);
bool memory_is_stalled(const struct subscriber *subscriber);

/* A stored payload is always addressable, but may lie on disk: touching it can block, and is not checked for damage.
 * This points `bytes` at checked bytes in RAM from `offset` (below the payload's length), good until the next loop
 * turn, and returns how many there are. It returns 0 while they are fetched, and then wakes the reader's client; or
 * -1 if the payload is damaged. */
ptrdiff_t memory_read(struct subscriber *reader, const struct mosquitto_base_msg *message, size_t offset,
                      const void **bytes);

/* Where the journal goes, or NULL with neither spool_dir nor `persistence true`. */
const char *memory_journal_folder(const struct lanes *lanes);
/* What the journal now takes of spool_limit. */
void memory_set_journal_bytes(struct lanes *lanes, uint64_t bytes);
bool memory_spool_has_room(const struct lanes *lanes, uint64_t bytes);
/* Pauses the publisher until the spool has room again. */
void memory_pause_for_spool(struct subscriber *publisher);
/* Lets all who were paused so go on, room or not. */
void memory_resume_for_spool(struct lanes *lanes);
/* Stops reading from the connected publisher until acks_committed() reaches `commit`. */
void memory_pause_for_commit(struct subscriber *publisher, uint64_t commit);

/* A buffer holds a large message that arrives from front to back. It counts against the budget as it fills, and its
 * filled part may move to the spool, keeping its address. A zero byte follows its end.
 * Returns NULL if `length` could never fit, or if memory is out. */
struct spool_buffer *memory_buffer_open(struct lanes *lanes, size_t length);
uint8_t *memory_buffer_bytes(const struct spool_buffer *buffer);
/* Whether more may be written now. If not, stop the sender and ask again later; what is under way still fits. */
bool memory_buffer_has_room(struct lanes *lanes, struct spool_buffer *buffer);
/* The first `filled` bytes are final, and must not be written again. */
void memory_buffer_filled(struct lanes *lanes, struct spool_buffer *buffer, size_t filled);
/* Either close a buffer, or fill it and make any address in it a base message's payload: the broker then closes it
 * when it frees that payload. */
void memory_buffer_close(struct lanes *lanes, struct spool_buffer *buffer);

#endif
