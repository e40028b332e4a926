add_library(rewriting_plugin MODULE rewriting_plugin.c)
set_target_properties(rewriting_plugin PROPERTIES PREFIX "")
target_link_libraries(rewriting_plugin PRIVATE lanes_flags mosquitto_headers)

add_library(faults MODULE faults.c)
set_target_properties(faults PROPERTIES PREFIX "")
target_link_libraries(faults PRIVATE lanes_flags ${CMAKE_DL_LIBS})
# It stands in front of the sanitizers' malloc.
target_compile_options(faults PRIVATE -fno-sanitize=all)
target_link_options(faults PRIVATE -fno-sanitize=all)
