/* The status page's files, which are built into the plugin. */
#ifndef LANES_STATUS_PAGE_H
#define LANES_STATUS_PAGE_H

#include <stdbool.h>
#include <stddef.h>

struct page_file {
    const char *content_type;
    const char *content;
    size_t bytes;
};

/* Returns false if no file has this URL path. */
bool page_find(const char *path, struct page_file *file);

#endif
