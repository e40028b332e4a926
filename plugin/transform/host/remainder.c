/* One message may have more outputs than a subscriber's queue holds. The rest of them wait here, while their topic is
 * held, and the message stays in its intake until the last has gone. */
#include <utlist.h>

#include "transform/host/transform.h"

void remainder_keep(struct task *task, struct span outputs)
{
    struct transforms *transforms = task->intake->transforms;
    size_t bytes = sizeof(struct remainder) + outputs.bytes;
    struct remainder *remainder = outboxes_can_spare(transforms->lanes, bytes, NEED_TO_GO_ON) ? malloc(bytes) : NULL;
    if (!remainder) {
        while (outputs.bytes > 0)
            outputs = task_emit(task, outputs);
        return;
    }
    *remainder = (struct remainder){task, {remainder->data, outputs.bytes}, .bytes = bytes};
    memcpy(remainder->data, outputs.at, outputs.bytes);
    transforms->lanes->memory->bridge_bytes += bytes;
    DL_APPEND(transforms->remainders, remainder);
    task_hold_up_flow(task);
}

/* One that cannot go on is put back, and later run again whole. */
static void resume(struct transforms *transforms, struct remainder *remainder, bool can)
{
    struct task *task = remainder->task;
    outbox_sliced(&task->intake->keeper.outbox, task->parcel);
    if (!can) {
        task_put_back(task);
        free(task);
    } else if ((remainder->outputs = task_emit(task, remainder->outputs)).bytes > 0) {
        task_hold_up_flow(task);
        return;
    }
    transforms->lanes->memory->bridge_bytes -= remainder->bytes;
    DL_DELETE(transforms->remainders, remainder); // NOLINT(clang-analyzer-core.NullDereference): the list holds it
    free(remainder);
}

void remainders_resume(struct transforms *transforms, bool stopping)
{
    struct remainder *remainder, *next;
    DL_FOREACH_SAFE (transforms->remainders, remainder, next) {
        if (stopping || !remainder->task->parcel->flow->held)
            resume(transforms, remainder, !stopping && intake_can_emit(remainder->task->intake));
    }
}
