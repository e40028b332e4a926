/* The worker: answers the requests that come on its standard input, which is a socket. */
#pragma once

int serve(void);
/* Fails the request that is being served, and ends the process. */
_Noreturn void serve_out_of_memory(void *unused);
