# A stand-in for the official eclipse-mosquitto image: same paths, volumes, user and port.
ARG BASE=docker.io/library/debian:bookworm-slim
ARG BUILD_BASE=${BASE}

# If BUILD_BASE is not of TARGETARCH, this stage cross-compiles. No form of FROM --platform suits BuildKit, podman and
# Docker's older builder alike.
FROM ${BUILD_BASE} AS build
ARG TARGETARCH
WORKDIR /source
COPY dev ./
COPY cmake/make-sysroot cmake/
RUN ./dev --for "${TARGETARCH}" install build
COPY . ./
RUN ./dev --for "${TARGETARCH}" image-files /image

FROM ${BASE}
LABEL org.opencontainers.image.title="mosquitto-lanes" \
      org.opencontainers.image.description="Mosquitto for links that go bad" \
      org.opencontainers.image.licenses="EPL-2.0 OR BSD-3-Clause"
RUN apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends \
        ca-certificates libatomic1 libcjson1 libedit2 libmicrohttpd12 libonig5 libsqlite3-0 libssl3 libwebsockets17 \
        libxxhash0 libgnutls30 libzstd1 tzdata >/dev/null \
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
