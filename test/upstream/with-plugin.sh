#!/bin/sh
# Stands in for the broker in Mosquitto's suite, and adds the plugin line to whatever configuration a test gives it.
# The runner links `broker` and `plugin.so` beside this script, since some tests clear the environment.
here=${0%/*}
line="global_plugin $here/plugin.so"

config='' previous=''
for argument; do
    case $previous in -c | --config-file) config=$argument ;; esac
    previous=$argument
done

case " $* " in
*" -c "* | *" --config-file "*)
    if [ -f "$config" ] && ! grep -qF "$line" "$config"; then
        printf '\n%s\n' "$line" >>"$config"
    fi
    ;;
*" --test-config "*) ;;
*)
    echo "$line" >only-plugin.conf
    set -- -c only-plugin.conf "$@"
    ;;
esac
exec "$here/broker" "$@"
