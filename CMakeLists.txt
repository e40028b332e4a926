cmake_minimum_required(VERSION 3.22)
project(mosquitto_lanes VERSION 0.1.0 DESCRIPTION "Mosquitto for links that go bad" LANGUAGES C)

option(LANES_TESTS "Build the unit tests, test plugins and lab tools" ON)
option(LANES_SANITIZE "Build everything, Mosquitto included, with ASan and UBSan" OFF)
option(LANES_LIBWEBSOCKETS "Serve MQTT over WebSockets with libwebsockets, not Mosquitto's own code" OFF)
option(LANES_FUZZ "Build the libFuzzer targets (needs clang; implies the sanitizers)" OFF)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Flags)
include(Mosquitto)

find_package(PkgConfig REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(cjson REQUIRED IMPORTED_TARGET libcjson)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(websockets REQUIRED IMPORTED_TARGET libwebsockets)

add_subdirectory(plugin)
add_subdirectory(sim)

if(LANES_TESTS)
    enable_testing()
    pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
    add_subdirectory(test/unit)
    add_subdirectory(test/broker)
    add_subdirectory(test/upstream)
    add_subdirectory(test/lab)
    add_subdirectory(test/fuzz)
endif()

include(Package)
