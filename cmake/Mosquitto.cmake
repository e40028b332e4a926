# Builds patched Mosquitto as part of this project, and offers:
#   mosquitto_headers   its public headers
#   stock               a target that installs unpatched Mosquitto, built the same way, into stock/

include(CheckCSourceCompiles)
include(CMakeDependentOption)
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
find_library(WRAP_LIBRARY wrap)
find_library(DLT_LIBRARY dlt)
cmake_dependent_option(WITH_WRAP "Heed /etc/hosts.allow and /etc/hosts.deny, as Debian's build does" ON WRAP_LIBRARY OFF)
cmake_dependent_option(WITH_DLT "Offer `log_dest dlt`, as Debian's build does" ON DLT_LIBRARY OFF)
option(WITH_TLS "Build with OpenSSL" ON)
option(WITH_WEBSOCKETS "Serve MQTT over WebSockets (needs WITH_TLS)" ${WITH_TLS})
option(WITH_DOCS "Build Mosquitto's man pages (needs xsltproc and DocBook)" OFF)
option(WITH_PLUGIN_EXAMPLES "Build Mosquitto's example plugins" OFF)
cmake_dependent_option(LANES_HARDEN "Harden the programs of a build without tests" ON "NOT LANES_TESTS" OFF)
set(HTTP_API_DIR "" CACHE STRING "The dashboard that a broker with no configured listener serves")

set(WITH_ADNS OFF) # patches/src/resolve.c does its job, and for every kind of bridge
set(WITH_TESTS OFF) # test/upstream runs the broker's suite without GoogleTest
set(WITH_LTO OFF) # it is set on an interface target, where it has no effect but a slow check
set(CMAKE_DISABLE_FIND_PACKAGE_argon2 ON) # linked when found, but never called
if(LANES_LIBWEBSOCKETS)
    set(WITH_WEBSOCKETS_BUILTIN OFF)
else()
    set(WITH_WEBSOCKETS_BUILTIN ON)
endif()

# The core of what Debian builds its packages with.
if(LANES_HARDEN)
    set(CMAKE_POSITION_INDEPENDENT_CODE ON)
    add_compile_options(-fstack-protector-strong)
    add_link_options(LINKER:-z,relro,-z,now)
endif()

# Some 32-bit processors have no 64-bit atomic instructions.
check_c_source_compiles("_Atomic long long n; int main(void) { return (int)n++; }" HAVE_NATIVE_ATOMICS)
if(NOT HAVE_NATIVE_ATOMICS)
    link_libraries(atomic)
endif()

add_subdirectory("${MOSQUITTO_PATCHED}" mosquitto/build)
find_package(Threads REQUIRED)
target_link_libraries(mosquitto PRIVATE Threads::Threads)
if(LANES_HARDEN)
    target_compile_options(mosquitto PRIVATE -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()
if(WITH_WRAP) # Mosquitto's own USE_LIBWRAP does not configure.
    target_link_libraries(mosquitto PRIVATE "${WRAP_LIBRARY}")
    target_compile_definitions(mosquitto PRIVATE WITH_WRAP)
endif()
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
