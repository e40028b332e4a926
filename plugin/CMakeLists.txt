# Everything that does not see Mosquitto, for the plugin, the simulator, the unit tests and the fuzzers.
file(GLOB core_sources CONFIGURE_DEPENDS */*.c)
add_library(lanes_core STATIC ${core_sources})
target_include_directories(lanes_core PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(lanes_core PUBLIC -fno-semantic-interposition)
target_link_libraries(lanes_core PUBLIC lanes_flags m SQLite::SQLite3 Threads::Threads PkgConfig::cjson)
target_link_libraries(lanes_core PUBLIC PkgConfig::websockets PkgConfig::xxhash PkgConfig::zstd ngtcp2_private)
target_compile_definitions(lanes_core PUBLIC HASH_NONFATAL_OOM=1 LANES_VERSION="${PROJECT_VERSION}")

file(GLOB page_files CONFIGURE_DEPENDS status/page/*)
set_source_files_properties(status/page.c PROPERTIES
    OBJECT_DEPENDS "${page_files}" COMPILE_DEFINITIONS LANES_PAGE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/status/page")

file(GLOB host_sources CONFIGURE_DEPENDS plugin.c */host/*.c)
add_library(mosquitto_lanes MODULE ${host_sources})
set_target_properties(mosquitto_lanes PROPERTIES PREFIX "")
target_link_libraries(mosquitto_lanes PRIVATE lanes_core mosquitto_headers)
target_link_options(mosquitto_lanes PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
install(TARGETS mosquitto_lanes LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")

# `mosquitto_ctrl lanes` loads this by its bare name, and so finds it in the folder that holds libmosquitto.
add_library(mosquitto_ctrl_lanes MODULE control/host/ctrl/module.c control/host/ctrl/print.c)
set_target_properties(mosquitto_ctrl_lanes PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
target_include_directories(mosquitto_ctrl_lanes SYSTEM PRIVATE "${MOSQUITTO_PATCHED}/apps/mosquitto_ctrl")
target_link_libraries(mosquitto_ctrl_lanes PRIVATE lanes_flags mosquitto_headers PkgConfig::cjson m)
install(TARGETS mosquitto_ctrl_lanes LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")

add_subdirectory(program/host/worker)
