"""The tests of Mosquitto's suite that are not expected to pass, and why."""

# Mosquitto's own test/broker/CMakeLists.txt leaves these out.
NOT_IN_THE_SUITE = {
    "01-connect-uname-password-success-no-tls",
    "03-publish-qos1-queued-bytes",
    "03-publish-qos2-max-inflight-exceeded",
    "06-bridge-clean-session-core",
    "08-ssl-bridge-helper",
    "09-extended-auth-single2",
}

# Unpatched Mosquitto fails these too (`./dev upstream --broker stock NAME`), so they run only when named.
FAIL_ON_STOCK = {
    "15-persist-client-expired-session": "it often loses a race with the broker, and Debian disables it",
    "15-persist-client-v5-0": "it often loses a race with the broker, and Debian disables it",
}

# These expect a fault that a patch fixes, so they must fail on our broker.
EXPECT_A_FAULT = {
    "07-will-delay": "it expects a Will to wait although Session Expiry 0 has ended its session",
    "07-will-delay-reconnect": "it expects no Will although Session Expiry 0 has ended its session",
    "07-will-delay-recover": "it expects no Will although a clean start has ended its session",
    "12-prop-maximum-packet-size-publish-qos1": "it expects a packet of 41 bytes under a limit of 40",
    "12-prop-maximum-packet-size-publish-qos2": "it expects a packet of 41 bytes under a limit of 40",
}

# These must fail with the plugin, which also proves that it is loaded.
CANNOT_HOLD_WITH_PLUGIN = {
    "06-bridge-br2b-disconnect-qos2": "it expects stock's packet ids, and no resend to a far end that lost the session",
    "15-persist-bridge-queue": "it looks for a bridge's backlog in SQLite's tables, and the journal has it",
    "15-persist-client-will": "it expects a resend after a restart to lack the DUP flag, which MQTT requires",
    "17-control-list-plugins": "it compares the whole list of loaded plugins",
    "23-security-acl-file-reload": "it expects a bad file at a reload to end the broker",
    "23-security-password-file-reload": "it expects a bad file at a reload to end the broker",
}
