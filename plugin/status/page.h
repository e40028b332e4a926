/* The status page's files, which are built into the plugin. */
#pragma once

struct page_file {
    const char *path, *content_type, *content;
};

/* The file with this URL path, or NULL. */
const struct page_file *page_find(const char *path);
