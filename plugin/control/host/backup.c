/* The backup command, which is answered when the copy is on disk. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "control/host/control.h"
#include "journal/host/scribe.h"

struct backup_request {
    struct lanes *lanes;
    char *clientid, *correlation, *path;
};

static void free_request(struct backup_request *request)
{
    free(request->clientid);
    free(request->correlation);
    free(request->path);
    free(request);
}

static void answer(struct journal_step *step)
{
    struct backup_request *request = step->owner;
    int error = step->answer.error;
    const char *cause = error == EEXIST ? "The folder holds a journal already." : error ? strerror(error) : NULL;
    request->lanes->control->backing_up = false;
    if (cause)
        lanes_log(MOSQ_LOG_ERR, "The backup in %s has failed: %s", request->path, cause);
    else
        lanes_log(MOSQ_LOG_NOTICE, "The backup in %s is complete.", request->path);
    /* A broker that is stopping has no clients left. */
    char *response =
        session_by_id(request->clientid) ? command_backup_response(request->correlation, request->path, cause) : NULL;
    if (response)
        control_reply(request->clientid, response);
    free(response);
    free_request(request);
}

const char *backup_begin(void *context, const char *path, const char *correlation)
{
    struct lanes *lanes = context;
    struct scribe *scribe = lanes->scribe;
    if (!*scribe->folder || (scribe->journal && !scribe->durable))
        return "This broker keeps no journal. Set plugin_opt_spool_dir, or persistence true.";
    if (lanes->control->backing_up)
        return "A backup is under way.";
    if (!scribe->journal && !scribe_open(scribe, NULL))
        return scribe->open_error;
    struct backup_request *request = malloc(sizeof(*request));
    if (!request)
        return "Out of memory.";
    *request = (struct backup_request){lanes, strdup(lanes->control->clientid),
                                       correlation ? strdup(correlation) : NULL, strdup(path)};
    struct journal_step step = {JOURNAL_BACKUP, JOURNAL_PROMPT, .bytes = (const uint8_t *)request->path, .done = answer,
                                .owner = request};
    if (!request->clientid || !request->path || (correlation && !request->correlation) ||
        !journal_add(scribe->journal, &step)) {
        free_request(request);
        return "Out of memory.";
    }
    lanes->control->backing_up = true;
    scribe_look_soon(scribe);
    return NULL;
}
