include(Jq)

# Its memory is limited by address space, under which no sanitizer can run.
file(GLOB worker_sources CONFIGURE_DEPENDS *.c)
add_executable(lanes-transform ${worker_sources} ../runner.c ../../source.c ../../topic.c)
target_include_directories(lanes-transform PRIVATE "${PROJECT_SOURCE_DIR}/plugin")
target_compile_definitions(lanes-transform PRIVATE _GNU_SOURCE)
target_link_libraries(lanes-transform PRIVATE jq)
set_target_properties(lanes-transform PROPERTIES
    COMPILE_OPTIONS "-std=c11;-Wall;-Wextra;-Werror;-fstack-protector-strong" LINK_OPTIONS LINKER:-z,relro,-z,now)
install(TARGETS lanes-transform)
