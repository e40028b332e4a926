/* Which publishers have messages in a flow, so that a Will can follow its own client's and no others'. */
#pragma once

#include <stdint.h>

#define AUTHORS_NAMED 4
/* A hash of a client id is never this. It stands for anyone. */
#define UNKNOWN_AUTHOR 0

/* Beyond the few that are named, one may be taken for another, which only makes a Will wait longer. */
struct authors {
    uint32_t names[AUTHORS_NAMED];
    uint64_t last_ids[AUTHORS_NAMED];
    uint64_t others, others_last_id;
};

static inline uint64_t author_bits(uint32_t author)
{
    return author == UNKNOWN_AUTHOR ? UINT64_MAX : UINT64_C(1) << (author >> 8) % 64;
}

/* No message below `first_id` is left. */
static inline void authors_note(struct authors *authors, uint32_t author, uint64_t id, uint64_t first_id)
{
    int place = -1;
    for (int i = 0; i < AUTHORS_NAMED && author != UNKNOWN_AUTHOR; i++)
        if (authors->names[i] == author || (place < 0 && (!authors->names[i] || authors->last_ids[i] < first_id)))
            place = i;
    uint64_t *last_id = place < 0 ? &authors->others_last_id : &authors->last_ids[place];
    if (place >= 0)
        authors->names[place] = author;
    else
        authors->others = (*last_id < first_id ? 0 : authors->others) | author_bits(author);
    *last_id = id > *last_id ? id : *last_id;
}

/* None of the author's messages has a higher id. */
static inline uint64_t authors_last_id(const struct authors *authors, uint32_t author)
{
    uint64_t id = authors->others & author_bits(author) ? authors->others_last_id : 0;
    for (int i = 0; i < AUTHORS_NAMED; i++)
        if ((authors->names[i] == author || author == UNKNOWN_AUTHOR) && authors->last_ids[i] > id)
            id = authors->last_ids[i];
    return id;
}
