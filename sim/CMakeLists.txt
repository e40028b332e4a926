# lanes-sim. Everything but main.c is a library, for the unit tests and the fuzzer.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(lanes_sim STATIC ${sources})
target_include_directories(lanes_sim PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(lanes_sim PUBLIC lanes_core lanes_flags m)

add_executable(lanes-sim main.c)
target_compile_definitions(lanes-sim PRIVATE SIM_VERSION="${PROJECT_VERSION}")
target_link_libraries(lanes-sim PRIVATE lanes_sim)
install(TARGETS lanes-sim)
