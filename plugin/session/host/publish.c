#include "session/host/session.h"

struct publish *publish_of(struct lanes *lanes, const struct mosquitto_base_msg *msg)
{
    struct publish *publish = &lanes->publish;
    if (publish->msg != msg || publish->store_id != msg->store_id) {
        publish_end(lanes);
        publish->msg = msg;
        publish->store_id = msg->store_id;
    }
    return publish;
}

void publish_end(struct lanes *lanes)
{
    if (lanes->publish.retaining || lanes->publish.body)
        TELL(lanes->started, published, lanes);
    lanes->publish = (struct publish){.relay = lanes->publish.relay};
}

struct session *publisher_of(const struct mosquitto_base_msg *msg)
{
    struct session *publisher = session_by_id(msg->source_id);
    return publisher && publisher->online ? publisher : NULL;
}
