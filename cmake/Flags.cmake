# How everything is compiled and laid out, and `lanes_flags`, which each of our own targets links.

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# One plain lib/, found relative to each program, lets an installed tree run wherever it lies.
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Libraries and plugins, relative to the prefix")
include(GNUInstallDirs)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
set(CMAKE_INSTALL_MESSAGE LAZY)

# Or a 32-bit broker could not open a file above 2 GB, nor ask a large disk for its free space.
if(CMAKE_SIZEOF_VOID_P EQUAL 4)
    add_compile_definitions(_FILE_OFFSET_BITS=64)
endif()

set(sanitizers "")
if(LANES_TSAN AND (LANES_SANITIZE OR LANES_FUZZ))
    message(FATAL_ERROR "LANES_TSAN cannot be combined with LANES_SANITIZE or LANES_FUZZ, which use ASan.")
elseif(LANES_TSAN)
    set(sanitizers -fsanitize=thread)
elseif(LANES_SANITIZE OR LANES_FUZZ)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=undefined)
endif()
if(sanitizers)
    add_compile_options(${sanitizers} -O1 -fno-omit-frame-pointer -UNDEBUG)
    add_link_options(${sanitizers})
endif()

add_library(lanes_flags INTERFACE)
target_compile_definitions(lanes_flags INTERFACE _GNU_SOURCE)
target_compile_options(lanes_flags INTERFACE -std=c11 -Wall -Wextra -Werror -fPIC)

if(sanitizers)
    # GCC's manual advises this: instrumented code draws false warnings. The plain build catches the true ones.
    target_compile_options(lanes_flags INTERFACE -Wno-error)
endif()

if(LANES_FUZZ)
    if(NOT CMAKE_C_COMPILER_ID STREQUAL Clang)
        message(FATAL_ERROR "LANES_FUZZ needs clang: configure a new build folder with CC=clang CXX=clang++.")
    endif()
    target_compile_options(lanes_flags INTERFACE -fsanitize=fuzzer-no-link)
endif()
