# A stand-in for the official eclipse-mosquitto image: same paths, volumes, user and port.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS build
WORKDIR /source
COPY dev ./
RUN ./dev install build
COPY . ./
RUN cmake -S . -B /build -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE="-O2 -DNDEBUG" \
        -DLANES_TESTS=OFF -DWITH_LIB_CPP=OFF -DWITH_SYSTEMD=OFF -DWITH_WRAP=OFF -DWITH_DLT=OFF \
        -DHTTP_API_DIR=/usr/share/mosquitto/dashboard \
    && cmake --build /build \
    && cmake --install /build --strip --prefix /image/usr >/dev/null \
    && mv /image/usr/etc /image/etc \
    && rm -r /image/usr/include /image/usr/lib/pkgconfig

FROM ${BASE}
LABEL org.opencontainers.image.title="mosquitto-lanes" \
      org.opencontainers.image.description="Mosquitto for links that go bad" \
      org.opencontainers.image.licenses="EPL-2.0 OR BSD-3-Clause"
RUN apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends \
        ca-certificates libatomic1 libcjson1 libedit2 libmicrohttpd12 libsqlite3-0 libssl3 libwebsockets17 libxxhash0 \
        libgnutls30 libzstd1 tzdata >/dev/null \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 1883 mosquitto \
    && useradd --uid 1883 --gid 1883 --no-create-home --home-dir /var/empty --shell /usr/sbin/nologin mosquitto \
    && install -d -o mosquitto -g mosquitto /mosquitto /mosquitto/config /mosquitto/data /mosquitto/log
COPY --from=build /image/ /
COPY --chown=1883:1883 config/docker/mosquitto.conf /mosquitto/config/
COPY config/docker/mosquitto-no-auth.conf config/docker/docker-entrypoint.sh config/docker/docker-healthcheck /

VOLUME ["/mosquitto/data", "/mosquitto/log"]
EXPOSE 1883
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["/docker-healthcheck"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["/docker-entrypoint.sh"]
CMD ["/usr/sbin/mosquitto", "-c", "/mosquitto/config/mosquitto.conf"]
