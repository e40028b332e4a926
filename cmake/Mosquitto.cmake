# Builds patched Mosquitto as part of this project, and offers:
#   mosquitto_headers   its public headers
#   stock               a target that installs unpatched Mosquitto, built the same way, into stock/

include(ExternalProject)
include(FetchMosquitto)
include(PatchMosquitto)

set(MOSQUITTO_PRISTINE "${PROJECT_BINARY_DIR}/mosquitto/pristine")
set(MOSQUITTO_PATCHED "${PROJECT_BINARY_DIR}/mosquitto/patched")

file(GLOB patches CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/patches/*.patch")
file(GLOB_RECURSE added_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/patches/src/*.[ch]")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${patches} ${added_files})
mosquitto_fetch(source)
mosquitto_prepare("${source}" "${patches}" "${added_files}" "${PROJECT_BINARY_DIR}/mosquitto")

# Mosquitto's own options, where our default differs from its. Any of them can be set with -D.
find_library(SYSTEMD_LIBRARY systemd)
if(SYSTEMD_LIBRARY)
    option(WITH_SYSTEMD "Tell systemd when the broker is ready" ON)
else()
    option(WITH_SYSTEMD "Tell systemd when the broker is ready" OFF)
endif()
option(WITH_TLS "Build with OpenSSL" ON)
option(WITH_WEBSOCKETS "Serve MQTT over WebSockets (needs WITH_TLS)" ${WITH_TLS})
option(WITH_DOCS "Build Mosquitto's man pages (needs xsltproc and DocBook)" OFF)
option(WITH_PLUGIN_EXAMPLES "Build Mosquitto's example plugins" OFF)
set(HTTP_API_DIR "" CACHE STRING "The dashboard that a broker with no configured listener serves")

set(WITH_TESTS OFF) # test/upstream runs the broker's suite without GoogleTest
set(WITH_LTO OFF) # it is set on an interface target, where it has no effect but a slow check
set(CMAKE_DISABLE_FIND_PACKAGE_argon2 ON) # linked when found, but never called
if(LANES_LIBWEBSOCKETS)
    set(WITH_WEBSOCKETS_BUILTIN OFF)
else()
    set(WITH_WEBSOCKETS_BUILTIN ON)
endif()

add_subdirectory("${MOSQUITTO_PATCHED}" mosquitto/build)
install(DIRECTORY "${MOSQUITTO_PATCHED}/dashboard/src/" DESTINATION "${CMAKE_INSTALL_DATADIR}/mosquitto/dashboard")

# Never built: it tells clang-tidy and editors how the files of patches/src/ are compiled.
add_library(added_files OBJECT EXCLUDE_FROM_ALL ${added_files})
target_include_directories(added_files SYSTEM PRIVATE $<TARGET_PROPERTY:mosquitto,INCLUDE_DIRECTORIES>)
target_compile_definitions(added_files PRIVATE $<TARGET_PROPERTY:mosquitto,COMPILE_DEFINITIONS>)
target_compile_options(added_files PRIVATE -Wall -Wextra)

add_library(mosquitto_headers INTERFACE)
target_include_directories(mosquitto_headers SYSTEM INTERFACE "${MOSQUITTO_PATCHED}/include")

get_directory_property(compile_options COMPILE_OPTIONS)
list(JOIN compile_options " " compile_options)
set(stock_arguments
    "-DCMAKE_INSTALL_PREFIX=${PROJECT_BINARY_DIR}/stock"
    "-DCMAKE_C_FLAGS=${CMAKE_C_FLAGS} ${compile_options}"
    "-DCMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS} ${compile_options}")
foreach(name
        CMAKE_BUILD_TYPE CMAKE_C_COMPILER CMAKE_C_COMPILER_LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER
        CMAKE_DISABLE_FIND_PACKAGE_argon2 CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_MESSAGE CMAKE_INSTALL_RPATH HTTP_API_DIR
        WITH_LTO WITH_PLUGIN_EXAMPLES WITH_SYSTEMD WITH_TESTS WITH_TLS WITH_WEBSOCKETS WITH_WEBSOCKETS_BUILTIN)
    list(APPEND stock_arguments "-D${name}=${${name}}")
endforeach()
ExternalProject_Add(stock
    PREFIX mosquitto/stock
    SOURCE_DIR "${MOSQUITTO_PRISTINE}"
    CMAKE_ARGS --no-warn-unused-cli -DWITH_DOCS=OFF ${stock_arguments}
    LOG_CONFIGURE ON LOG_BUILD ON LOG_INSTALL ON LOG_OUTPUT_ON_FAILURE ON
    EXCLUDE_FROM_ALL ON)
