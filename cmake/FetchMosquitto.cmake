# Finds Mosquitto's source: what the user names, or else a download. Nothing is used until its SHA-256 matches.

include("${CMAKE_CURRENT_LIST_DIR}/FetchSource.cmake")

set(MOSQUITTO_VERSION 2.1.2)
set(MOSQUITTO_TARBALL_SHA256
    a8e37cc4c1d4141e56c5a8729c5fa36b1f0b1ca95378a12131d68f0509de122a # Debian's, which equals the git tag
    fd905380691ac65ea5a93779e8214941829e3d6e038d5edff9eac5fd74cbed02 # upstream's
)
# As mosquitto_folder_sha256 computes it.
set(MOSQUITTO_FOLDER_SHA256 bdd060a2bf9520ceac08f1bd0c0c650f55314fe614ec17f745ec9e60a9350803)

set(MOSQUITTO_SOURCE "" CACHE PATH "Mosquitto's tarball or unpacked folder; empty to download it")
set(MOSQUITTO_URL "https://mosquitto.org/files/source/mosquitto-${MOSQUITTO_VERSION}.tar.gz"
    CACHE STRING "Upstream's release")

# Covers what gets compiled, and so is the same for a git checkout, a release and a folder that has been built in.
function(mosquitto_folder_sha256 folder result)
    set(patterns "")
    foreach(part apps client cmake common deps include lib libcommon plugins src)
        foreach(name *.c *.cpp *.h *.cmake *.syms CMakeLists.txt)
            list(APPEND patterns "${folder}/${part}/${name}")
        endforeach()
    endforeach()
    file(GLOB_RECURSE files RELATIVE "${folder}" ${patterns})
    file(GLOB top RELATIVE "${folder}" "${folder}/CMakeLists.txt" "${folder}/config.h")
    list(APPEND files ${top})
    list(SORT files)
    set(listing "")
    foreach(name IN LISTS files)
        file(SHA256 "${folder}/${name}" sha256)
        string(APPEND listing "${sha256}  ${name}\n")
    endforeach()
    string(SHA256 sha256 "${listing}")
    set(${result} ${sha256} PARENT_SCOPE)
endfunction()

function(mosquitto_check_named source)
    if(IS_DIRECTORY "${source}")
        mosquitto_folder_sha256("${source}" found)
        set(allowed ${MOSQUITTO_FOLDER_SHA256})
    elseif(EXISTS "${source}")
        file(SHA256 "${source}" found)
        set(allowed ${MOSQUITTO_TARBALL_SHA256})
    else()
        message(FATAL_ERROR "MOSQUITTO_SOURCE names ${source}, which does not exist.")
    endif()
    if(NOT found IN_LIST allowed)
        list(JOIN allowed " or " allowed)
        message(FATAL_ERROR "MOSQUITTO_SOURCE names ${source}, which is not an unchanged Mosquitto "
                            "${MOSQUITTO_VERSION}: its SHA-256 is ${found}, not ${allowed}.")
    endif()
endfunction()

# Sets `result` to a checked tarball or folder.
function(mosquitto_fetch result)
    if(MOSQUITTO_SOURCE)
        mosquitto_check_named("${MOSQUITTO_SOURCE}")
        set(${result} "${MOSQUITTO_SOURCE}" PARENT_SCOPE)
        return()
    endif()
    fetch_tarball(tarball NAME mosquitto VERSION ${MOSQUITTO_VERSION} ENDING tar.gz URL "${MOSQUITTO_URL}"
                  SHA256 ${MOSQUITTO_TARBALL_SHA256} OTHERWISE "name the tarball or folder in MOSQUITTO_SOURCE")
    set(${result} "${tarball}" PARENT_SCOPE)
endfunction()
