# Everything that does not see Mosquitto, for the plugin, the simulator, the unit tests and the fuzzers.
file(GLOB core_sources CONFIGURE_DEPENDS link/*.c sched/*.c store/*.c bridge/*.c status/*.c)
add_library(lanes_core STATIC ${core_sources})
target_include_directories(lanes_core PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(lanes_core PUBLIC -fno-semantic-interposition)
target_link_libraries(lanes_core PUBLIC lanes_flags m SQLite::SQLite3 Threads::Threads PkgConfig::cjson)
target_link_libraries(lanes_core PUBLIC PkgConfig::websockets PkgConfig::xxhash)
target_compile_definitions(lanes_core PUBLIC LANES_VERSION="${PROJECT_VERSION}")

file(GLOB page_files CONFIGURE_DEPENDS status/page/*)
set_source_files_properties(status/page.c PROPERTIES
    OBJECT_DEPENDS "${page_files}" COMPILE_DEFINITIONS LANES_PAGE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/status/page")

file(GLOB broker_sources CONFIGURE_DEPENDS broker/*.c)
add_library(mosquitto_lanes MODULE ${broker_sources})
set_target_properties(mosquitto_lanes PROPERTIES PREFIX "")
target_link_libraries(mosquitto_lanes PRIVATE lanes_core mosquitto_headers)
target_link_options(mosquitto_lanes PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
install(TARGETS mosquitto_lanes LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
