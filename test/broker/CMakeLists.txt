foreach(neighbour fragile_plugin rewriting_plugin ticking_plugin)
    add_library(${neighbour} MODULE ${neighbour}.c)
    set_target_properties(${neighbour} PROPERTIES PREFIX "")
    target_link_libraries(${neighbour} PRIVATE lanes_flags mosquitto_headers)
endforeach()

add_library(faults MODULE faults.c)
set_target_properties(faults PROPERTIES PREFIX "")
target_link_libraries(faults PRIVATE lanes_flags ${CMAKE_DL_LIBS})
# It stands in front of the sanitizers' malloc.
target_compile_options(faults PRIVATE -fno-sanitize=all)
target_link_options(faults PRIVATE -fno-sanitize=all)
