# The plugins and clients that Mosquitto's own test/broker suite loads, built only for `./dev upstream`.
set(helpers_folder "${MOSQUITTO_PATCHED}/test/broker/c")
add_subdirectory("${helpers_folder}" c EXCLUDE_FROM_ALL)
get_directory_property(helpers DIRECTORY "${helpers_folder}" BUILDSYSTEM_TARGETS)
add_custom_target(upstream_helpers DEPENDS ${helpers})
