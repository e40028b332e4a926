# Gets the source of what is built with this project: from the cache, else Debian's source package, else upstream's
# release. Whatever the origin, nothing is used until its SHA-256 matches.

include_guard()

set(SOURCES_DEBIAN_SUITE forky)

if(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
    set(user_cache "$ENV{XDG_CACHE_HOME}")
else()
    set(user_cache "$ENV{HOME}/.cache")
endif()
set(MOSQUITTO_CACHE "${user_cache}/mosquitto-lanes" CACHE PATH "Where downloaded tarballs are kept")

function(has_sha256 file allowed result)
    set(sha256 "")
    if(EXISTS "${file}")
        file(SHA256 "${file}" sha256)
    endif()
    if(sha256 IN_LIST allowed)
        set(${result} TRUE PARENT_SCOPE)
    else()
        set(${result} FALSE PARENT_SCOPE)
    endif()
endfunction()

# The Debian mirror that this system already uses, or nothing.
function(debian_mirror result)
    set(query apt-get indextargets --format "$(REPO_URI)" "Identifier: Packages")
    execute_process(COMMAND ${query} "Label: Debian" OUTPUT_VARIABLE mirrors ERROR_QUIET)
    string(REGEX MATCH "[^\n]+" mirror "${mirrors}")
    if(NOT mirror)
        # Until the first `apt-get update` there are no labels to go by.
        execute_process(COMMAND ${query} "Component: main" --no-release-info OUTPUT_VARIABLE mirrors ERROR_QUIET)
        string(REGEX MATCH "[^\n]+/debian/\n" mirror "${mirrors}")
    endif()
    string(STRIP "${mirror}" mirror)
    set(${result} "${mirror}" PARENT_SCOPE)
endfunction()

# Each download_from_* leaves a file at `tarball`, or sets `problem`. It sees fetch_tarball()'s arguments.
function(download_from_debian scratch tarball)
    debian_mirror(mirror)
    if(NOT mirror)
        set(problem "this system uses no Debian mirror" PARENT_SCOPE)
        return()
    endif()
    # Private lists leave the system's apt state alone and need no root. The suite's key may be newer than this
    # system's keyring and the mirror may lag, so trust rests on the tarball's SHA-256 alone.
    file(MAKE_DIRECTORY "${scratch}/lists/partial" "${scratch}/cache")
    file(WRITE "${scratch}/sources.list"
         "deb-src [trusted=yes check-valid-until=no] ${mirror} ${SOURCES_DEBIAN_SUITE} main\n")
    set(apt apt-get -qq -o "Dir::Etc::sourcelist=${scratch}/sources.list" -o Dir::Etc::sourceparts=-
            -o "Dir::State::Lists=${scratch}/lists" -o "Dir::Cache=${scratch}/cache")
    execute_process(COMMAND ${apt} update OUTPUT_QUIET ERROR_VARIABLE errors RESULT_VARIABLE failed)
    if(NOT failed)
        execute_process(COMMAND ${apt} source --download-only ${arg_NAME}
                        WORKING_DIRECTORY "${scratch}" OUTPUT_QUIET ERROR_VARIABLE errors)
    endif()
    set(original "${scratch}/${arg_NAME}_${arg_VERSION}.orig.${arg_ENDING}")
    if(EXISTS "${original}")
        file(RENAME "${original}" "${tarball}")
    else()
        string(STRIP "${mirror} gave no version ${arg_VERSION} in ${SOURCES_DEBIAN_SUITE}. ${errors}" problem)
        set(problem "${problem}" PARENT_SCOPE)
    endif()
endfunction()

function(download_from_upstream scratch tarball)
    file(DOWNLOAD "${arg_URL}" "${tarball}" STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 60)
    list(POP_FRONT status code)
    if(NOT code EQUAL 0)
        set(problem "${arg_URL}: ${status}" PARENT_SCOPE)
    endif()
endfunction()

function(download_checked tarball)
    set(scratch "${MOSQUITTO_CACHE}/download")
    set(problems "")
    foreach(origin debian upstream)
        message(STATUS "Downloading ${arg_NAME} ${arg_VERSION} from ${origin}")
        file(REMOVE_RECURSE "${scratch}")
        file(MAKE_DIRECTORY "${scratch}")
        set(problem "")
        cmake_language(CALL download_from_${origin} "${scratch}" "${scratch}/tarball")
        has_sha256("${scratch}/tarball" "${arg_SHA256}" good)
        if(good)
            file(RENAME "${scratch}/tarball" "${tarball}")
            file(REMOVE_RECURSE "${scratch}")
            return()
        elseif(NOT problem)
            set(problem "the tarball has the wrong SHA-256")
        endif()
        string(APPEND problems "  ${origin}: ${problem}\n")
    endforeach()
    file(REMOVE_RECURSE "${scratch}")
    message(FATAL_ERROR "Cannot get ${arg_NAME} ${arg_VERSION}.\n${problems}"
                        "Download it yourself, and ${arg_OTHERWISE}.")
endfunction()

# Sets `result` to a checked tarball in the cache.
#   NAME        Debian's source package
#   VERSION     upstream's
#   ENDING      tar.gz or tar.xz
#   SHA256      one or more
#   URL         upstream's release
#   OTHERWISE   what to do with a copy that was downloaded by hand, if not to put it in the cache
function(fetch_tarball result)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAME;VERSION;ENDING;URL;OTHERWISE" SHA256)
    set(tarball "${MOSQUITTO_CACHE}/${arg_NAME}-${arg_VERSION}.${arg_ENDING}")
    if(NOT arg_OTHERWISE)
        set(arg_OTHERWISE "save it as ${tarball}")
    endif()
    file(LOCK "${MOSQUITTO_CACHE}/download.lock" GUARD FUNCTION)
    has_sha256("${tarball}" "${arg_SHA256}" good)
    if(NOT good)
        download_checked("${tarball}")
    endif()
    set(${result} "${tarball}" PARENT_SCOPE)
endfunction()

# Unpacks a tarball's one folder as `destination`.
function(unpack_tarball tarball destination)
    file(REMOVE_RECURSE "${destination}" "${destination}.new")
    file(ARCHIVE_EXTRACT INPUT "${tarball}" DESTINATION "${destination}.new")
    file(GLOB top "${destination}.new/*")
    file(RENAME "${top}" "${destination}")
    file(REMOVE_RECURSE "${destination}.new")
endfunction()

# Takes the arguments of fetch_tarball(), and sets `result` to the unpacked source in the build folder.
function(fetch_source result)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAME;VERSION" "")
    set(folder "${PROJECT_BINARY_DIR}/sources/${arg_NAME}-${arg_VERSION}")
    if(NOT IS_DIRECTORY "${folder}")
        fetch_tarball(tarball ${ARGN})
        unpack_tarball("${tarball}" "${folder}")
    endif()
    set(${result} "${folder}" PARENT_SCOPE)
endfunction()
