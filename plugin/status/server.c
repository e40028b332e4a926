#include "status/server.h"

#include <errno.h>
#include <libwebsockets.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "base/numbers.h"
#include "status/page.h"
#include "status/prometheus.h"
#include "status/report.h"

#define PROTOCOL "lanes-status"
/* Ten browsers at six connections each, and a few scrapers. It bounds the descriptors that MQTT clients lose to us. */
#define MAX_CONNECTIONS 64
/* Room for the cookies that other services on the same host have set: nginx's limit for one header line. */
#define MAX_HEADER_BYTES 8192
/* Half of Prometheus's default scrape timeout, so that a scraper gets the reason and not silence. */
#define SNAPSHOT_TIMEOUT_US (5 * LWS_US_PER_SEC)
/* For reading a request, and for each piece of a response. */
#define PEER_TIMEOUT_SECONDS 10
#define PIECE_BYTES 16384
#define ACCEPT_RETRY_MS 100

struct request {
    struct lws *connection;
    struct request *prev, *next;
    uint64_t ticket; /* Not 0 while it is in the waiting list */
    bool wants_metrics, wants_body;
    struct query query;

    unsigned status; /* Not 0 once there is an answer */
    const char *content_type, *body;
    char *allocated_body;
    size_t body_bytes, sent_bytes;
    bool headers_sent;
};

struct server {
    struct endpoint endpoint;
    char *credential;
    struct lws_context *context;
    pthread_t thread;
    bool started;

    struct request *waiting; /* The thread's own */

    atomic_bool stopping;
    _Atomic uint64_t ticket;
    struct snapshot *_Atomic delivered; /* Whoever takes it out frees it */
};

/* ---- Answers ---- */

static void stop_waiting(struct server *server, struct request *request)
{
    if (request->ticket)
        DL_DELETE(server->waiting, request);
    request->ticket = 0;
}

static void answer(struct request *request, unsigned status, const char *content_type, const char *body)
{
    request->status = status;
    request->content_type = content_type;
    request->body = body;
    request->body_bytes = strlen(body);
    lws_callback_on_writable(request->connection);
}

static void refuse(struct request *request, unsigned status, const char *why)
{
    answer(request, status, "text/plain; charset=utf-8", why);
}

static void answer_from_snapshot(struct request *request, const struct snapshot *snapshot)
{
    size_t bytes = 0;
    struct json json = {.stream = snapshot->incomplete ? NULL : open_memstream(&request->allocated_body, &bytes)};

    if (json.stream && request->wants_metrics)
        json.failed = !prometheus_write(json.stream, snapshot);
    else if (json.stream)
        report_page(&json, snapshot, &request->query);
    if (!json.stream || !json_finish(&json))
        refuse(request, HTTP_STATUS_SERVICE_UNAVAILABLE, "Out of memory.\n");
    else
        answer(request, HTTP_STATUS_OK, request->wants_metrics ? PROMETHEUS_CONTENT_TYPE : "application/json",
               request->allocated_body);
}

static void answer_waiting(struct server *server)
{
    struct snapshot *snapshot = atomic_exchange(&server->delivered, NULL);

    while (snapshot && server->waiting && server->waiting->ticket <= snapshot->ticket) {
        struct request *request = server->waiting;
        stop_waiting(server, request);
        answer_from_snapshot(request, snapshot);
    }
    snapshot_free(snapshot);
}

/* ---- Requests ---- */

static bool is_admitted(const struct server *server, struct request *request)
{
    char value[MAX_HEADER_BYTES];
    enum lws_token_indexes header = server->credential ? WSI_TOKEN_HTTP_AUTHORIZATION : WSI_TOKEN_HOST;

    if (lws_hdr_copy(request->connection, value, sizeof(value), header) <= 0)
        value[0] = '\0';
    if (server->credential && !credential_matches(server->credential, value))
        refuse(request, HTTP_STATUS_UNAUTHORIZED, "Give the user and password of plugin_opt_http_credential.\n");
    else if (!server->credential && !endpoint_is_own_host(&server->endpoint, value))
        refuse(request, HTTP_STATUS_FORBIDDEN, "Use localhost or an address, or set plugin_opt_http_credential.\n");
    return !request->status;
}

/* Returns NULL, or what is wrong. */
static const char *read_query(struct request *request)
{
    char argument[MAX_HEADER_BYTES];
    int length;

    request->query = QUERY_DEFAULT;
    for (int i = 0; (length = lws_hdr_copy_fragment(request->connection, argument, sizeof(argument),
                                                    WSI_TOKEN_HTTP_URI_ARGS, i)) >= 0;
         i++) {
        /* libwebsockets turns an empty last argument into a slash. */
        if (length == 0 || strcmp(argument, "/") == 0)
            continue;
        char *value = argument;
        const char *name = strsep(&value, "=");
        const char *error = query_set(&request->query, name, value ? value : "");
        if (error)
            return error;
    }
    return NULL;
}

static void route(struct server *server, struct request *request, const char *path)
{
    const struct page_file *file = page_find(path);
    bool wants_json = strcmp(path, "/status.json") == 0;
    const char *error = wants_json ? read_query(request) : NULL;

    request->wants_metrics = strcmp(path, "/metrics") == 0;
    if (file) {
        answer(request, HTTP_STATUS_OK, file->content_type, file->content);
    } else if (!wants_json && !request->wants_metrics) {
        refuse(request, HTTP_STATUS_NOT_FOUND, "Not found. There are /, /metrics and /status.json.\n");
    } else if (error) {
        refuse(request, HTTP_STATUS_BAD_REQUEST, error);
    } else {
        request->ticket = atomic_fetch_add(&server->ticket, 1) + 1;
        DL_APPEND(server->waiting, request);
        lws_set_timer_usecs(request->connection, SNAPSHOT_TIMEOUT_US);
    }
}

static void begin_request(struct server *server, struct request *request, struct lws *connection, const char *path)
{
    request->connection = connection;
    request->wants_body = lws_hdr_total_length(connection, WSI_TOKEN_HEAD_URI) == 0;
    lws_set_timeout(connection, PENDING_TIMEOUT_HTTP_CONTENT, PEER_TIMEOUT_SECONDS);
    if (!is_admitted(server, request))
        return;
    if (request->wants_body && lws_hdr_total_length(connection, WSI_TOKEN_GET_URI) == 0)
        refuse(request, HTTP_STATUS_METHOD_NOT_ALLOWED, "This server is read-only.\n");
    else
        route(server, request, path);
}

/* ---- Writing ---- */

static int write_headers(struct request *request, unsigned char *start, unsigned char *end)
{
    static const struct {
        unsigned status; /* 0 for any */
        const char *name, *value;
    } headers[] = {
        {0, "connection:", "close"},
        {0, "cache-control:", "no-store"},
        {0, "x-content-type-options:", "nosniff"},
        {0, "content-security-policy:", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"},
        {HTTP_STATUS_UNAUTHORIZED, "www-authenticate:", "Basic realm=\"Mosquitto Lanes\", charset=\"UTF-8\""},
        {HTTP_STATUS_METHOD_NOT_ALLOWED, "allow:", "GET, HEAD"},
    };
    struct lws *connection = request->connection;
    unsigned char *next = start;

    if (lws_add_http_common_headers(connection, request->status, request->content_type, request->body_bytes, &next,
                                    end))
        return -1;
    for (size_t i = 0; i < LWS_ARRAY_SIZE(headers); i++)
        if ((!headers[i].status || headers[i].status == request->status) &&
            lws_add_http_header_by_name(connection, (const unsigned char *)headers[i].name,
                                        (const unsigned char *)headers[i].value, (int)strlen(headers[i].value), &next,
                                        end))
            return -1;
    request->headers_sent = true;
    return lws_finalize_write_http_header(connection, start, &next, end);
}

/* Returns non-zero to close the connection. libwebsockets calls again only once the last piece is all written. */
static int write_piece(struct request *request)
{
    unsigned char buffer[LWS_PRE + PIECE_BYTES], *piece = buffer + LWS_PRE;
    size_t bytes = request->wants_body ? least(request->body_bytes - request->sent_bytes, PIECE_BYTES) : 0;

    if (!request->headers_sent) {
        if (write_headers(request, piece, piece + PIECE_BYTES))
            return -1;
    } else {
        memcpy(piece, request->body + request->sent_bytes, bytes);
        request->sent_bytes += bytes;
        if (bytes == 0 || lws_write(request->connection, piece, bytes, LWS_WRITE_HTTP) < 0)
            return -1;
    }
    lws_set_timeout(request->connection, PENDING_TIMEOUT_HTTP_CONTENT, PEER_TIMEOUT_SECONDS);
    lws_callback_on_writable(request->connection);
    return 0;
}

/* ---- The thread ---- */

static void accept_connection(struct lws *listener)
{
    int connection = accept4(lws_get_socket_fd(listener), NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (connection >= 0)
        lws_adopt_socket_vhost(lws_get_vhost(listener), connection); /* Closes it if there is no room */
    else if (errno == EMFILE || errno == ENFILE)
        poll(NULL, 0, ACCEPT_RETRY_MS); /* The listener stays readable: do not spin */
}

static int on_event(struct lws *connection, enum lws_callback_reasons event, void *user, void *in, size_t length)
{
    struct server *server = lws_context_user(lws_get_context(connection));
    struct request *request = user;
    (void)length;

    if (event == LWS_CALLBACK_RAW_ADOPT || event == LWS_CALLBACK_RAW_RX)
        return -1; /* After CONNECT, which would otherwise stay open for ever */
    if (event == LWS_CALLBACK_HTTP_WRITEABLE && request && request->status)
        return write_piece(request);

    if (event == LWS_CALLBACK_RAW_RX_FILE) {
        accept_connection(connection);
    } else if (event == LWS_CALLBACK_HTTP_CONFIRM_UPGRADE) {
        /* Java's client offers h2c with every request. Blanking the offer is the only way to decline and go on. */
        *(char *)in = '\0';
    } else if (event == LWS_CALLBACK_HTTP && !request->connection) {
        begin_request(server, request, connection, in);
    } else if (event == LWS_CALLBACK_EVENT_WAIT_CANCELLED) {
        answer_waiting(server);
    } else if (event == LWS_CALLBACK_TIMER && request->ticket) {
        stop_waiting(server, request);
        refuse(request, HTTP_STATUS_SERVICE_UNAVAILABLE, "The broker is too busy to answer.\n");
    } else if ((event == LWS_CALLBACK_HTTP_DROP_PROTOCOL || event == LWS_CALLBACK_CLOSED_HTTP) && request) {
        stop_waiting(server, request);
        free(request->allocated_body);
        *request = (struct request){0};
    }
    return 0;
}

static void *serve(void *argument)
{
    struct server *server = argument;

    while (!atomic_load(&server->stopping) && lws_service(server->context, 0) >= 0)
        continue;
    return NULL;
}

/* Set only on the thread whose lines may be logged. */
static _Thread_local void (*thread_log)(const char *line);

static void emit_log(int level, const char *line)
{
    (void)level;
    if (thread_log)
        thread_log(line);
}

static void take_over_log(void (*log)(const char *line))
{
    int levels = 0;

    for (int bit = 0; bit < LLL_COUNT; bit++)
        levels |= lwsl_visible(1 << bit) ? 1 << bit : 0;
    thread_log = log;
    lws_set_log_level(levels, emit_log);
}

/* The socket is ours because libwebsockets takes a failed bind for an interface that may yet appear, and carries on. */
static bool create_context(struct server *server, int listener)
{
    static const struct lws_protocols protocols[] = {
        {.name = PROTOCOL, .callback = on_event, .per_session_data_size = sizeof(struct request)},
        {0},
    };
    struct lws_context_creation_info info = {
        .port = CONTEXT_PORT_NO_LISTEN_SERVER,
        .options = LWS_SERVER_OPTION_EXPLICIT_VHOSTS,
        .protocols = protocols,
        .user = server,
        .uid = -1,
        .gid = -1,
        .fd_limit_per_thread = MAX_CONNECTIONS,
        .max_http_header_data = MAX_HEADER_BYTES,
        .pt_serv_buf_size = PIECE_BYTES,
        .timeout_secs = PEER_TIMEOUT_SECONDS,
    };

    lws_set_log_level(0, emit_log);
    server->context = lws_create_context(&info);
    struct lws_vhost *vhost = server->context ? lws_create_vhost(server->context, &info) : NULL;
    if (!vhost) {
        close(listener);
        return false;
    }
    return lws_adopt_descriptor_vhost(vhost, LWS_ADOPT_RAW_FILE_DESC, (lws_sock_file_fd_type){.filefd = listener},
                                      PROTOCOL, NULL) != NULL;
}

struct server *server_open(const struct endpoint *endpoint, const char *credential)
{
    struct server *server = malloc(sizeof(*server));

    if (!server)
        return NULL;
    *server = (struct server){.endpoint = *endpoint, .credential = credential ? strdup(credential) : NULL};

    int listener = credential && !server->credential ? -1 : endpoint_listen(endpoint);
    int cause = listener < 0 ? errno : ENOMEM;
    if (listener >= 0 && create_context(server, listener))
        return server;
    server_close(server);
    errno = cause;
    return NULL;
}

int server_start(struct server *server, void (*log)(const char *line))
{
    sigset_t all, previous;

    take_over_log(log);
    /* Signals are for the broker's thread, whose sleep they end. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(&server->thread, NULL, serve, server);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    server->started = !failure;
    if (server->started)
        pthread_setname_np(server->thread, "lanes-http");
    return failure;
}

uint64_t server_ticket(const struct server *server)
{
    return atomic_load(&server->ticket);
}

void server_deliver(struct server *server, struct snapshot *snapshot, uint64_t ticket)
{
    snapshot->ticket = ticket;
    snapshot_free(atomic_exchange(&server->delivered, snapshot));
    lws_cancel_service(server->context);
}

void server_close(struct server *server)
{
    if (!server)
        return;
    if (server->started) {
        atomic_store(&server->stopping, true);
        lws_cancel_service(server->context);
        pthread_join(server->thread, NULL);
    }
    if (server->context)
        lws_context_destroy(server->context);
    snapshot_free(server->delivered);
    free(server->credential);
    free(server);
}
