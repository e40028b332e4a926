#!/bin/sh
set -e

# The default configuration keeps its passwords in the data volume, so that they outlive the container.
passwords=/mosquitto/data/passwd
if [ "${1##*/}" = mosquitto ] && [ ! -s $passwords ] &&
    grep -qsx "password_file $passwords" /mosquitto/config/mosquitto.conf; then
    case "$*" in *" /mosquitto/config/mosquitto.conf"*)
        (umask 077 && touch $passwords)
        echo "There are no users yet, so nobody can connect. To add one:"
        echo "  docker exec -it CONTAINER mosquitto_passwd $passwords NAME"
        echo "  docker exec CONTAINER sh -c 'kill -HUP 1'"
        ;;
    esac
fi

# Mosquitto changes to this user by itself. A read-only volume is for it to complain of.
if [ "$(id -u)" = 0 ]; then
    chown -R "${PUID:-1883}:${PGID:-1883}" /mosquitto/data || true
fi

exec "$@"
