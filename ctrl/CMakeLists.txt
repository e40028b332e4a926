# `mosquitto_ctrl lanes` loads this by its bare name, and so finds it in the folder that holds libmosquitto.
add_library(mosquitto_ctrl_lanes MODULE module.c print.c)
set_target_properties(mosquitto_ctrl_lanes PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
target_include_directories(mosquitto_ctrl_lanes SYSTEM PRIVATE "${MOSQUITTO_PATCHED}/apps/mosquitto_ctrl")
target_link_libraries(mosquitto_ctrl_lanes PRIVATE lanes_flags mosquitto_headers PkgConfig::cjson m)
install(TARGETS mosquitto_ctrl_lanes LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
