# Run by CPack: turns the relocatable tree that it has installed under usr/ into Debian's layout.

if(NOT CPACK_GENERATOR STREQUAL DEB)
    return()
endif()
if(NOT CPACK_LANES_WITH_SYSTEMD)
    message(FATAL_ERROR "The package's service needs a broker built with libsystemd-dev and -DWITH_SYSTEMD=ON.")
endif()

set(root "${CPACK_TEMPORARY_DIRECTORY}")

function(place source destination)
    configure_file("${CPACK_LANES_CONFIG}/${source}" "${root}/${destination}" COPYONLY NO_SOURCE_PERMISSIONS)
endfunction()

place(debian/mosquitto.conf etc/mosquitto/mosquitto.conf)
place(debian/logrotate etc/logrotate.d/mosquitto)
place(mosquitto.service lib/systemd/system/mosquitto.service)
foreach(folder ca_certificates certs conf.d)
    file(MAKE_DIRECTORY "${root}/etc/mosquitto/${folder}")
endforeach()

file(GLOB examples "${root}/usr/etc/mosquitto/*")
file(COPY ${examples} DESTINATION "${root}/usr/share/doc/mosquitto-lanes/examples")

# Debian's libmosquitto packages provide these, and may stay installed.
file(GLOB development "${root}/usr/lib/libmosquitto.so" "${root}/usr/lib/libmosquittopp.*")
file(REMOVE_RECURSE ${development} "${root}/usr/etc" "${root}/usr/include" "${root}/usr/lib/pkgconfig"
     "${root}/usr/share/man/man3")

# Existing configurations name plugins where Debian 12 and 13 keep them, or one folder down where later releases do.
set(multiarch "${root}/usr/lib/${CPACK_LANES_MULTIARCH}")
file(MAKE_DIRECTORY "${multiarch}/mosquitto")
file(GLOB plugins RELATIVE "${root}/usr/lib" "${root}/usr/lib/mosquitto_*.so")
foreach(plugin IN LISTS plugins)
    file(CREATE_LINK "../${plugin}" "${multiarch}/${plugin}" SYMBOLIC)
    file(CREATE_LINK "../../${plugin}" "${multiarch}/mosquitto/${plugin}" SYMBOLIC)
endforeach()

file(GLOB pages "${root}/usr/share/man/man?/*.?")
execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)

# For dpkg-shlibdeps, which knows only this machine's packages. CPack removes debian/ once that has run.
if(CPACK_LANES_SHLIBS)
    configure_file("${CPACK_LANES_SHLIBS}" "${root}/debian/shlibs.local" COPYONLY)
    set(ENV{DEB_HOST_ARCH} "${CPACK_DEBIAN_PACKAGE_ARCHITECTURE}")
endif()
