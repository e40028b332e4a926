# The .deb that takes the place of Debian's mosquitto and mosquitto-clients. `cpack` builds it.

install(FILES docs/mosquitto-lanes.7 DESTINATION "${CMAKE_INSTALL_MANDIR}/man7")
install(DIRECTORY docs/ DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/mosquitto-lanes" PATTERN *.7 EXCLUDE)
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/mosquitto-lanes" RENAME copyright)
install(FILES "${MOSQUITTO_PATCHED}/NOTICE.md" "${MOSQUITTO_PATCHED}/edl-v10"
        DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/mosquitto-lanes/mosquitto")
install(DIRECTORY config/ DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/mosquitto-lanes/examples"
        PATTERN debian EXCLUDE PATTERN docker EXCLUDE)

set(debian "${PROJECT_SOURCE_DIR}/config/debian")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${debian}/mosquitto.conf")
file(READ "${debian}/mosquitto.conf" DEFAULT_CONFIG)
configure_file("${debian}/preinst.in" debian/preinst @ONLY)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME mosquitto-lanes)
set(CPACK_PACKAGE_CONTACT "The Mosquitto Lanes authors" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION "The Eclipse Mosquitto ${MOSQUITTO_VERSION} MQTT broker and its clients, with a plugin that lets
small messages overtake large ones, holds large ones while a subscriber's link
is congested, and keeps one copy of each payload.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/DebianLayout.cmake")
set(CPACK_LANES_CONFIG "${PROJECT_SOURCE_DIR}/config")
set(CPACK_LANES_MULTIARCH "${CMAKE_LIBRARY_ARCHITECTURE}")
set(CPACK_LANES_WITH_SYSTEMD "${WITH_SYSTEMD}")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(CMAKE_CROSSCOMPILING)
    set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE "${LANES_ARCHITECTURE}")
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS "${CMAKE_SYSROOT}/lib/${CMAKE_LIBRARY_ARCHITECTURE}"
                                                    "${CMAKE_SYSROOT}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}")
    set(CPACK_LANES_SHLIBS "${CMAKE_SYSROOT}/shlibs")
endif()
set(CPACK_DEBIAN_PACKAGE_DEPENDS "adduser, init-system-helpers, procps")
set(CPACK_DEBIAN_PACKAGE_CONFLICTS "mosquitto, mosquitto-clients")
set(CPACK_DEBIAN_PACKAGE_REPLACES "mosquitto, mosquitto-clients")
set(CPACK_DEBIAN_PACKAGE_PROVIDES "mosquitto (= ${MOSQUITTO_VERSION}), mosquitto-clients (= ${MOSQUITTO_VERSION})")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
    "${debian}/conffiles" "${PROJECT_BINARY_DIR}/debian/preinst" "${debian}/postinst" "${debian}/prerm" "${debian}/postrm")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

include(CPack)
