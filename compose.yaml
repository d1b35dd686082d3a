# `docker compose up` starts errand, and prints a token and a password the first time.
# docs/containers.md says what can be changed.
services:
  errand:
    build: .
    restart: unless-stopped
    shm_size: 256mb
    stop_grace_period: 1m
    ports:
      - "127.0.0.1:5432:5432"
      - "127.0.0.1:8432:8432"
    volumes:
      - data:/var/lib/postgresql

volumes:
  data:
