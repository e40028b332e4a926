# Offers `jq`, a static libjq without its loader of modules. Debian 12's own is 1.6, which rounds integers above 2^53.
# Its configure script is slow and only finds what every C library on Linux has, so that is listed here.

include(FetchSource)

set(JQ_VERSION 1.8.2)
set(JQ_URL "https://github.com/jqlang/jq/releases/download/jq-${JQ_VERSION}/jq-${JQ_VERSION}.tar.gz"
    CACHE STRING "Upstream's release of jq")
fetch_source(jq_source NAME jq VERSION ${JQ_VERSION} ENDING tar.gz URL "${JQ_URL}"
             SHA256 71b8d6e8f5fe81f6c6d0d110e3892251f6ce76ed095abd315e26e6e1193af3af)
pkg_check_modules(oniguruma REQUIRED IMPORTED_TARGET oniguruma)

set(jq_made "${PROJECT_BINARY_DIR}/jq")
file(READ "${jq_source}/src/builtin.jq" builtins HEX)
string(REGEX REPLACE ".." "'\\\\x\\0'," builtins "${builtins}")
file(CONFIGURE OUTPUT "${jq_made}/src/builtin.inc" CONTENT "${builtins}\n")

set(jq_files builtin bytecode compile execute jv jv_alloc jv_aux jv_dtoa jv_dtoa_tsd jv_parse jv_print jv_unicode lexer
             locfile parser util ../vendor/decNumber/decContext ../vendor/decNumber/decNumber)
list(TRANSFORM jq_files REPLACE ".+" "${jq_source}/src/\\0.c")
set(jq_features
    ALLOCA_H ATEXIT GETENTROPY GETTIMEOFDAY GMTIME_R LIBONIG LOCALTIME_R MEMMEM PTHREAD_KEY_CREATE PTHREAD_ONCE SETENV
    STRFTIME STRPTIME TIMEGM TM_TM_GMT_OFF
    ACOS ACOSH ASIN ASINH ATAN ATAN2 ATANH CBRT CEIL COPYSIGN COS COSH DREM ERF ERFC EXP EXP10 EXP2 EXPM1 FABS FDIM FLOOR
    FMA FMAX FMIN FMOD FREXP HYPOT ILOGB J0 J1 JN LDEXP LGAMMA LGAMMA_R LOG LOG10 LOG1P LOG2 LOGB MODF NEARBYINT NEXTAFTER
    NEXTTOWARD POW REMAINDER RINT ROUND SCALB SCALBLN SCALBN SIGNIFICAND SIN SINH SQRT TAN TANH TGAMMA TRUNC Y0 Y1 YN)
list(TRANSFORM jq_features PREPEND HAVE_)
if(CMAKE_C_BYTE_ORDER STREQUAL BIG_ENDIAN)
    list(APPEND jq_features IEEE_MC68k DECLITEND=0)
else()
    list(APPEND jq_features IEEE_8087)
endif()

add_library(jq STATIC EXCLUDE_FROM_ALL ${jq_files})
target_include_directories(jq PRIVATE "${jq_made}" "${jq_source}/vendor" "${jq_source}")
target_include_directories(jq SYSTEM PUBLIC "${jq_source}/src")
target_compile_definitions(jq PRIVATE _GNU_SOURCE USE_DECNUM ${jq_features})
target_link_libraries(jq PUBLIC PkgConfig::oniguruma Threads::Threads m)
# Lets the worker choose which constants the compiler folds.
set_source_files_properties("${jq_source}/src/parser.c" PROPERTIES COMPILE_DEFINITIONS block_is_single=block_may_fold)
# The same in every variant, so that ccache builds it once. Some of its assertions are checks that it needs.
set_property(TARGET jq PROPERTY COMPILE_OPTIONS -O2 -g0 -UNDEBUG -fstack-protector-strong -w)
install(FILES "${jq_source}/COPYING" DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/mosquitto-lanes/jq")
