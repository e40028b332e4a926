# Builds the QUIC library, which Debian 12 has only with an older API, and offers:
#   ngtcp2           it and its GnuTLS helper, as one static library
#   ngtcp2_private   the same, with the headers of its own structures
# Its own build is not used: that spends longer on checks than this does on compiling.

include(FetchSource)

set(NGTCP2_VERSION 1.24.0)
fetch_source(ngtcp2_source NAME ngtcp2 VERSION ${NGTCP2_VERSION} ENDING tar.xz
    SHA256 7fa5ec2be0f0cbed8bc4ec89c0787dfa9d8ce678f1ed9477c52f30eb1a591207
    URL "https://github.com/ngtcp2/ngtcp2/releases/download/v${NGTCP2_VERSION}/ngtcp2-${NGTCP2_VERSION}.tar.xz")
pkg_check_modules(gnutls REQUIRED IMPORTED_TARGET gnutls>=3.7.3)

file(GLOB ngtcp2_files "${ngtcp2_source}/lib/*.c")
add_library(ngtcp2 STATIC ${ngtcp2_files} "${ngtcp2_source}/crypto/shared.c" "${ngtcp2_source}/crypto/gnutls/gnutls.c")
target_include_directories(ngtcp2 SYSTEM PUBLIC "${ngtcp2_source}/lib/includes" "${ngtcp2_source}/crypto/includes")
target_include_directories(ngtcp2 PRIVATE "${ngtcp2_source}/lib" "${ngtcp2_source}/crypto")
target_compile_definitions(ngtcp2 PUBLIC NGTCP2_STATICLIB)
target_link_libraries(ngtcp2 PUBLIC PkgConfig::gnutls)

set(ngtcp2_system HAVE_ARPA_INET_H HAVE_NETINET_IN_H HAVE_UNISTD_H HAVE_ENDIAN_H HAVE_BYTESWAP_H HAVE_DECL_BE64TOH
    HAVE_DECL_BSWAP_64 HAVE_EXPLICIT_BZERO)
if(CMAKE_C_BYTE_ORDER STREQUAL BIG_ENDIAN)
    list(APPEND ngtcp2_system WORDS_BIGENDIAN)
endif()
target_compile_definitions(ngtcp2 PRIVATE _GNU_SOURCE BUILDING_NGTCP2 ${ngtcp2_system})

# These replace a variant's options, so that ccache compiles it once for all. Its releases keep their assertions.
set_target_properties(ngtcp2 PROPERTIES
    COMPILE_OPTIONS "-O2;-g1;-UNDEBUG;-fstack-protector-strong" C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)

add_library(ngtcp2_private INTERFACE)
target_include_directories(ngtcp2_private SYSTEM INTERFACE "${ngtcp2_source}/lib")
target_compile_definitions(ngtcp2_private INTERFACE ${ngtcp2_system})
target_link_libraries(ngtcp2_private INTERFACE ngtcp2)

install(FILES "${ngtcp2_source}/COPYING" DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/mosquitto-lanes/ngtcp2")
