find_package(OpenSSL REQUIRED)

add_executable(lanes-load
    load/client.c
    load/main.c
    load/mqtt.c
    load/payload.c
    load/plan.c
    load/publisher.c
    load/quic.c
    load/reading.c
    load/subscriber.c
    load/support.c
    load/transport.c
    load/websocket.c
    "${PROJECT_SOURCE_DIR}/plugin/quic/host/driver.c")
target_link_libraries(lanes-load PRIVATE lanes_core OpenSSL::SSL PkgConfig::cjson)

add_executable(lanes-delay network/delay_line.c load/support.c)
target_link_libraries(lanes-delay PRIVATE lanes_flags)

foreach(tool lanes-load lanes-delay)
    target_compile_definitions(${tool} PRIVATE _GNU_SOURCE)
endforeach()
