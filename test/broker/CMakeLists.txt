add_library(rewriting_plugin MODULE rewriting_plugin.c)
set_target_properties(rewriting_plugin PROPERTIES PREFIX "")
target_link_libraries(rewriting_plugin PRIVATE lanes_flags mosquitto_headers)
