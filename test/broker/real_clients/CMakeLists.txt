# A subscriber on Mbed TLS with a buffer of 4 KB, as on a microcontroller. Debian 12's version has no TLS 1.3.
cmake_minimum_required(VERSION 3.22)
project(mbedtls_subscriber C)

include(../../../cmake/FetchSource.cmake)
fetch_source(source NAME mbedtls VERSION 3.6.7 ENDING tar.bz2
    SHA256 a7e8bcbec0e6f761b4af24f25677626b35f762f68eef79c08677a363212d11f6
    URL https://github.com/Mbed-TLS/mbedtls/releases/download/mbedtls-3.6.7/mbedtls-3.6.7.tar.bz2)

file(GLOB library "${source}/library/*.c")
add_executable(subscriber subscriber.c ${library})
target_include_directories(subscriber SYSTEM PRIVATE "${source}/include")
target_compile_definitions(subscriber PRIVATE MBEDTLS_SSL_IN_CONTENT_LEN=4096)
set_source_files_properties(subscriber.c PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra;-Werror")
