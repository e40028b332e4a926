/* What this folder's files ask of each other. Those that take void pointers are Mosquitto's hooks. */
#pragma once

#include "memory/host/memory.h"

/* setup.c: sets the budget, opens the spool, and logs both. Returns false, having logged why, if the broker must not
 * start. */
bool memory_configure(struct memory *memory);
/* Whether a spool could be made in spool_dir. It leaves nothing on disk. */
bool memory_check(const struct lanes *lanes, char error[OPTION_ERROR_SIZE]);
/* `file` is the spool's, or -1. */
void memory_warn_of_sizes(const struct memory *memory, int file);
/* For the log: a size rounded to whole megabytes, if it has many. Returns `text`. */
char *format_rough_size(char text[UNIT_TEXT_SIZE], uint64_t bytes);

/* resizing.c */
void resizing_reconfigured(struct lanes *lanes);
/* In each turn while there is a smaller budget to reach. */
void resizing_shrink(struct memory *memory);

/* backlog.c: what so many entries take, their payloads aside. */
uint64_t backlog_entry_bytes(uint64_t count);
/* Whether it holds more than its share of the little that is set aside for sessions that keep up. */
bool backlog_is_behind(const struct session *session);
/* Whether waiting for it makes room. One that its quota holds back is as good as offline, perhaps for weeks. */
bool backlog_is_taken(const struct session *session);
bool backlog_any_online_is_behind(const struct lanes *lanes);
/* Has the spool leave free what urgent messages have not used of their part. */
void backlog_keep_room(struct memory *memory);
/* Discards a bounded number of what `overflow` allows, from the largest backlog. Returns whether it did. */
bool backlog_shed(struct memory *memory);

/* payloads.c */
void payloads_added(void *lanes, struct mosquitto_base_msg *message);
/* Whether it can go to the spool even when all else in RAM is too little to write. */
bool payloads_spools_alone(const struct memory *memory, const struct mosquitto_base_msg *message);
void payloads_removed(void *lanes, struct mosquitto_base_msg *message);
bool payloads_release(void *lanes, void *payload);
/* At the last save, the message before this one has been written. */
void payloads_saving(struct memory *memory, const struct mosquitto_base_msg *message);

/* reading.c */
int64_t payloads_read(void *lanes, void *reader, const struct mosquitto_base_msg *message, uint32_t offset,
                      const void **bytes);
bool payloads_check(void *lanes, const struct mosquitto_base_msg *message);
void payloads_wake_readers(struct memory *memory);
void payloads_forget_reader(struct session *reader);

/* uploads.c */
int uploads_begin(void *session, uint32_t length, void **token, void **bytes);
void uploads_progress(void *token, uint32_t received);
void uploads_end(void *token, bool taken);
/* A message is entering the store, and its payload may move from its upload's buffer to the heap. */
void uploads_settle(struct memory *memory, struct mosquitto_base_msg *message);
/* Whether one waits that neither RAM nor spool can take. */
bool uploads_want_room(const struct memory *memory);
/* Lets the publisher's upload go on if it can. Returns false if it can neither go on nor wait. */
bool uploads_review(struct session *publisher);
void uploads_disconnected(struct session *publisher);

/* acks.c */
int acks_due(void *publisher, uint8_t command, uint16_t packet_id, uint8_t reason_code);
/* Sends withheld acks, whatever the pause but not ahead of their commit. */
void acks_send(struct session *publisher, uint32_t most);
void acks_committed(struct lanes *lanes, uint64_t commit);
void acks_forget(struct session *publisher);

/* pausing.c */
void pausing_start(struct memory *memory);
bool pausing_accepts(void *publisher, const struct mosquitto_base_msg *message);
/* Its message is about to be answered as over quota. */
void pausing_refuse(struct session *publisher);
/* Memory is short, and the message adds to this session's backlog. */
void pausing_fed(struct session *session, const struct mosquitto_base_msg *message);
/* A retained message is about to enter the store; and has been routed. */
void pausing_note_retained(struct memory *memory, const struct mosquitto_base_msg *message);
void pausing_settle_retained(struct lanes *lanes);
void pausing_backlog_shrank(struct session *session, bool acked);
/* Whether a publisher waits, or would have to, for want of room in both RAM and spool. */
bool pausing_wants_room(const struct memory *memory);
/* Call when the publisher's pressure may have changed. */
void pausing_update(struct session *publisher);
void pausing_review_soon(struct memory *memory);
void pausing_disconnected(struct session *session);
void pausing_forget_blocker(struct session *session);

/* progress.c */
void progress_connected(struct session *session, const mosquitto_property *properties);
void progress_disconnected(struct session *session);
int progress_idle_seconds(void *session);
