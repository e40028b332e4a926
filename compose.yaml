# docker compose up -d
# docker compose exec mosquitto mosquitto_passwd /mosquitto/data/passwd alice
# docker compose exec mosquitto sh -c 'kill -HUP 1'
services:
  mosquitto:
    build: .
    image: mosquitto-lanes
    restart: unless-stopped
    ports:
      - "1883:1883"
      - "127.0.0.1:9883:9883" # Mosquitto's dashboard and HTTP API
    volumes:
      - data:/mosquitto/data
      - log:/mosquitto/log
      # For your own mosquitto.conf:
      # - ./my-config:/mosquitto/config:ro
    # Messages may take half of this. The rest of a backlog goes to the data volume.
    mem_limit: 1g
    # Saving a large backlog can outlast the default of ten seconds.
    stop_grace_period: 2m

volumes:
  data:
  log:
