#include "status/page.h"

#include <string.h>

/* C11 has no #embed, so the assembler includes the file, and ends it as a string. */
#define EMBED(symbol, file)                                                                                         \
    __asm__(".pushsection .rodata\n" #symbol ":\n.incbin \"" LANES_PAGE_DIR "/" file "\"\n.byte 0\n.popsection\n"); \
    extern const char symbol[] __attribute__((visibility("hidden"))) /* NOLINT(bugprone-macro-parentheses) */

EMBED(page_html, "index.html");
EMBED(page_style, "style.css");
EMBED(page_icon, "icon.svg");
EMBED(page_attention, "attention.js");
EMBED(page_bridges, "bridges.js");
EMBED(page_cells, "cells.js");
EMBED(page_charts, "charts.js");
EMBED(page_dom, "dom.js");
EMBED(page_lists, "lists.js");
EMBED(page_main, "main.js");
EMBED(page_subscribers, "subscribers.js");
EMBED(page_verdict, "verdict.js");
EMBED(page_view, "view.js");
EMBED(page_words, "words.js");

#define SCRIPT(name)                                                   \
    {                                                                  \
        "/" #name ".js", "text/javascript; charset=utf-8", page_##name \
    }

static const struct page_file files[] = {
    {"/", "text/html; charset=utf-8", page_html},
    {"/style.css", "text/css; charset=utf-8", page_style},
    {"/icon.svg", "image/svg+xml", page_icon},
    SCRIPT(attention),
    SCRIPT(bridges),
    SCRIPT(cells),
    SCRIPT(charts),
    SCRIPT(dom),
    SCRIPT(lists),
    SCRIPT(main),
    SCRIPT(subscribers),
    SCRIPT(verdict),
    SCRIPT(view),
    SCRIPT(words),
};

const struct page_file *page_find(const char *path)
{
    for (size_t i = 0; i < sizeof(files) / sizeof(files[0]); i++)
        if (strcmp(path, files[i].path) == 0)
            return &files[i];
    return NULL;
}
