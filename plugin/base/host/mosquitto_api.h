/*
 * Mosquitto's interface. What the patches add is weak, so that an unpatched broker can open the plugin far enough
 * to be told what is missing.
 */
#pragma once

#include <mosquitto.h>
#include <mosquitto/broker_delivery.h>
#include <mosquitto/broker_relay.h>
#include <mosquitto/broker_store.h>
#include <mosquitto/broker_transport.h>

#pragma weak mosquitto_client_await_drain
#pragma weak mosquitto_client_limits
#pragma weak mosquitto_client_send
#pragma weak mosquitto_client_session
#pragma weak mosquitto_client_socket
#pragma weak mosquitto_client_subscription_qos
#pragma weak mosquitto_client_wake
#pragma weak mosquitto_entry_drop
#pragma weak mosquitto_entry_message
#pragma weak mosquitto_scheduler_register
#pragma weak mosquitto_sys_interval

#pragma weak mosquitto_client_publish
#pragma weak mosquitto_client_retained
#pragma weak mosquitto_divert_register
#pragma weak mosquitto_intercept_register
#pragma weak mosquitto_max_packet_size
#pragma weak mosquitto_client_bridge_terms
#pragma weak mosquitto_persistence_plugin_file
#pragma weak mosquitto_carrier_register
#pragma weak mosquitto_courier_register
#pragma weak mosquitto_client_close
#pragma weak mosquitto_client_drop_taken
#pragma weak mosquitto_client_enqueue
#pragma weak mosquitto_client_outgoing
#pragma weak mosquitto_client_queue_retained
#pragma weak mosquitto_client_terms
#pragma weak mosquitto_properties_pack
#pragma weak mosquitto_properties_unpack
#pragma weak mosquitto_client_bytes_written
#pragma weak mosquitto_client_pause_reading
#pragma weak mosquitto_client_send_ack
#pragma weak mosquitto_memory_limit
#pragma weak mosquitto_persistence_enabled
#pragma weak mosquitto_store_register

#pragma weak mosquitto_client_subscription_id
#pragma weak mosquitto_client_unpark
#pragma weak mosquitto_entry_neighbour
#pragma weak mosquitto_entry_park
#pragma weak mosquitto_entry_sharers
#pragma weak mosquitto_parked_holds
#pragma weak mosquitto_parked_release
#pragma weak mosquitto_parked_save
#pragma weak mosquitto_parking_register
#pragma weak mosquitto_persistence_file
#pragma weak mosquitto_persistence_save
#pragma weak mosquitto_retained_free
#pragma weak mosquitto_retained_next
#pragma weak mosquitto_retained_tree_bytes
#pragma weak mosquitto_wake_on

#pragma weak mosquitto_transport_accept
#pragma weak mosquitto_transport_read
#pragma weak mosquitto_transport_redial
#pragma weak mosquitto_transport_register
#pragma weak mosquitto_transport_release
#pragma weak mosquitto_watch

/* With `log_dest topic` this queues a message, so never log from within `admit` or `removed`. */
#define lanes_log(level, ...) mosquitto_log_printf(level, "lanes: " __VA_ARGS__)
