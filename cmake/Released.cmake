# Offers `released`, a target that takes the last release from git history and installs it into released/, for
# test/compat. The target runs this file as a script, so a checkout that gains its history later needs no configuring.

set(RELEASED_COMMIT 671be7c98897bb277b474959fe7959e1af6b34f7)
set(RELEASED_MOSQUITTO_VERSION 2.1.2)

if(NOT CMAKE_SCRIPT_MODE_FILE)
    set(inherited CMAKE_BUILD_TYPE CMAKE_C_COMPILER CMAKE_C_COMPILER_LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER MOSQUITTO_CACHE)
    if(MOSQUITTO_VERSION STREQUAL RELEASED_MOSQUITTO_VERSION)
        list(APPEND inherited MOSQUITTO_SOURCE MOSQUITTO_URL)
    endif()
    set(settings "set(LANES_TESTS OFF CACHE BOOL \"\")\n")
    foreach(name IN LISTS inherited)
        string(APPEND settings "set(${name} [[${${name}}]] CACHE STRING \"\")\n")
    endforeach()
    file(WRITE "${PROJECT_BINARY_DIR}/released-settings.cmake" "${settings}")
    add_custom_target(released VERBATIM COMMENT "Building the last release, unless that is done"
        COMMAND "${CMAKE_COMMAND}" "-DREPOSITORY=${PROJECT_SOURCE_DIR}" "-DBUILD=${PROJECT_BINARY_DIR}"
                "-DGENERATOR=${CMAKE_GENERATOR}" -P "${CMAKE_CURRENT_LIST_FILE}")
    return()
endif()

function(run)
    execute_process(COMMAND ${ARGN} RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(failed)
        message(FATAL_ERROR "Cannot build release ${RELEASED_COMMIT}:\n${output}")
    endif()
endfunction()

set(prefix "${BUILD}/released")
set(stamp "${prefix}/${RELEASED_COMMIT}.stamp")
if(EXISTS "${stamp}")
    return()
endif()

execute_process(COMMAND git -C "${REPOSITORY}" cat-file -e "${RELEASED_COMMIT}^{commit}"
                RESULT_VARIABLE absent ERROR_VARIABLE reason)
if(absent)
    message(NOTICE "The tests that run the release will be skipped: git cannot find it here. ${reason}")
    return()
endif()

# Laid out as a checkout with its build/, so that ccache sees the same relative paths.
set(source "${BUILD}/released-source")
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
file(REMOVE_RECURSE "${prefix}" "${source}")
run(git -C "${REPOSITORY}" archive --output "${source}.tar" ${RELEASED_COMMIT})
file(ARCHIVE_EXTRACT INPUT "${source}.tar" DESTINATION "${source}")
run("${CMAKE_COMMAND}" -S "${source}" -B "${source}/build" -G "${GENERATOR}" -C "${BUILD}/released-settings.cmake")
run("${CMAKE_COMMAND}" --build "${source}/build" --parallel ${cores})
run("${CMAKE_COMMAND}" --install "${source}/build" --prefix "${prefix}")
file(REMOVE_RECURSE "${source}" "${source}.tar")
file(TOUCH "${stamp}")
