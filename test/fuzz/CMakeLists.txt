# Each fuzz_NAME.c is one libFuzzer program, and a test that runs it briefly.
file(GLOB sources CONFIGURE_DEPENDS fuzz_*.c)
if(NOT LANES_FUZZ)
    # Never built: it tells clang-tidy how they are compiled.
    add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(fuzz_sources PRIVATE lanes_core lanes_sim mosquitto_headers)
    return()
endif()
set(LANES_FUZZ_SECONDS 8 CACHE STRING "How long each fuzzer runs as a test")

add_custom_target(fuzzers)
foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE lanes_core lanes_sim)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name})
    add_test(NAME ${name} COMMAND ${name} -max_total_time=${LANES_FUZZ_SECONDS} -seed=1 -use_value_profile=1)
endforeach()

# The options use Mosquitto's topic checks, but nothing of the broker.
target_sources(fuzz_options PRIVATE "${PROJECT_SOURCE_DIR}/plugin/options/host/topics.c")
target_link_libraries(fuzz_options PRIVATE mosquitto_headers libmosquitto_common)
