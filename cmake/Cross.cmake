# The toolchain for another of Debian's architectures, LANES_ARCHITECTURE, whose libraries make-sysroot has put in
# CMAKE_SYSROOT. `./dev --for ARCHITECTURE` sets up both.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES LANES_ARCHITECTURE)
foreach(name GNU_TYPE GNU_CPU)
    execute_process(COMMAND dpkg-architecture --host-arch "${LANES_ARCHITECTURE}" --force --query DEB_HOST_${name}
                    OUTPUT_VARIABLE host_${name} OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET COMMAND_ERROR_IS_FATAL ANY)
endforeach()

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${host_GNU_CPU})
set(CMAKE_C_COMPILER ${host_GNU_TYPE}-gcc)
set(CMAKE_CXX_COMPILER ${host_GNU_TYPE}-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${host_GNU_CPU}-static -L "${CMAKE_SYSROOT}")

set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_SYSROOT_DIR} "${CMAKE_SYSROOT}")
set(ENV{PKG_CONFIG_LIBDIR} "${CMAKE_SYSROOT}/usr/lib/${host_GNU_TYPE}/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig")
