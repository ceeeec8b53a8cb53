# Two servers on one store, behind nginx. Set public_url in vo-qsel.toml, then:
#   VO_QSEL_TOKEN=... docker compose up --build --detach
# Add "--profile cluster" for a Dask scheduler and workers on the same store.
name: vo-qsel

x-vo-qsel: &vo-qsel
  image: vo-qsel
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  volumes:
    - store:/data
    - ./vo-qsel.toml:/etc/vo-qsel.toml:ro

services:
  server:
    <<: *vo-qsel
    environment:
      VO_QSEL_TOKEN: ${VO_QSEL_TOKEN:-}
    deploy:
      replicas: 2

  proxy:
    image: nginx:1.28.0-alpine
    restart: unless-stopped
    ports:
      - "8080:8080"
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      server:
        condition: service_healthy
        restart: true

  # Dask runs any code that it is sent, so its port is published to no one.
  scheduler:
    <<: *vo-qsel
    profiles: [cluster]
    command: [dask, scheduler, --port, "8786", --no-dashboard]
    healthcheck:
      disable: true

  worker:
    <<: *vo-qsel
    profiles: [cluster]
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 2GB, --no-dashboard]
    healthcheck:
      disable: true
    depends_on: [scheduler]
    deploy:
      replicas: 2

volumes:
  store:
