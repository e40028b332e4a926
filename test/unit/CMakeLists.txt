# Each test_NAME.c is one cmocka program.
file(GLOB sources CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE lanes_core lanes_sim PkgConfig::cmocka)
    add_test(NAME ${name} COMMAND ${name})
endforeach()

# The options use Mosquitto's topic checks, but nothing of the broker.
target_sources(test_options PRIVATE "${PROJECT_SOURCE_DIR}/plugin/options/host/topics.c")
target_link_libraries(test_options PRIVATE mosquitto_headers libmosquitto_common)
