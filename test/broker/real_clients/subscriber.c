/* See test_real_clients.py. Only its own build has these headers. */
#if __has_include(<mbedtls/build_info.h>)
#include <mbedtls/net_sockets.h>
#include <mbedtls/psa_util.h>
#include <mbedtls/ssl.h>
#include <stdio.h>
#include <stdlib.h>

static mbedtls_ssl_context tls;

static int check(int result)
{
    if (result < 0) {
        printf("error -0x%x\n", -result);
        exit(1);
    }
    return result;
}

static unsigned next_byte(void)
{
    unsigned char byte;
    check(mbedtls_ssl_read(&tls, &byte, 1) - 1);
    return byte;
}

static void send_bytes(const void *bytes, size_t count)
{
    check(mbedtls_ssl_write(&tls, bytes, count));
}

static void take_packet(void)
{
    static unsigned char body[MBEDTLS_SSL_IN_CONTENT_LEN];
    unsigned type = next_byte() >> 4, length = 0;
    for (unsigned shift = 0, byte = 0x80; byte & 0x80; shift += 7)
        length |= ((byte = next_byte()) & 0x7F) << shift;
    for (unsigned i = 0; i < length; i++)
        body[i % sizeof body] = (unsigned char)next_byte();
    if (type == 9) {
        puts("ready");
    } else if (type == 3) {
        unsigned id_at = 2U + body[1];
        send_bytes((unsigned char[]){0x40, 2, body[id_at], body[id_at + 1]}, 4);
        printf("%u\n", length - id_at - 2);
    }
}

int main(int argc, char **argv)
{
    static mbedtls_ssl_config config;
    static mbedtls_x509_crt authority;
    static mbedtls_net_context connection;
    check(argc - 3);
    check(setvbuf(stdout, NULL, _IOLBF, 0));
    check(psa_crypto_init());
    check(mbedtls_x509_crt_parse_file(&authority, argv[2]));
    check(mbedtls_ssl_config_defaults(&config, MBEDTLS_SSL_IS_CLIENT, MBEDTLS_SSL_TRANSPORT_STREAM, 0));
    mbedtls_ssl_conf_rng(&config, mbedtls_psa_get_random, MBEDTLS_PSA_RANDOM_STATE);
    mbedtls_ssl_conf_ca_chain(&config, &authority, NULL);
    check(mbedtls_ssl_setup(&tls, &config));
    check(mbedtls_ssl_set_hostname(&tls, "localhost"));
    check(mbedtls_net_connect(&connection, "127.0.0.1", argv[1], MBEDTLS_NET_PROTO_TCP));
    mbedtls_ssl_set_bio(&tls, &connection, mbedtls_net_send, mbedtls_net_recv, NULL);
    check(mbedtls_ssl_handshake(&tls));

    static const char connect_and_subscribe[] = "\x10\x0d\0\4MQTT\4\2\0\0\0\1m"
                                                "\x82\x08\0\1\0\3m/#\1";
    send_bytes(connect_and_subscribe, sizeof connect_and_subscribe - 1);
    for (;;)
        take_packet();
}
#endif
