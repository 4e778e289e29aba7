# tillhook on PostgreSQL. Put the variables in a .env file beside this one; docs/configuration.md explains them.
services:
  tillhook:
    build: .
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      TILLHOOK_MODE: ${TILLHOOK_MODE:?live or test}
      STRIPE_WEBHOOK_SECRET: ${STRIPE_WEBHOOK_SECRET:?the signing secret of the endpoint}
      TILLHOOK_ADMIN_TOKEN: ${TILLHOOK_ADMIN_TOKEN:?use openssl rand -hex 32}
      TILLHOOK_DATABASE: postgres://tillhook:${POSTGRES_PASSWORD:?use openssl rand -hex 32}@postgres/tillhook
      # Passed on only if they are set.
      STRIPE_API_KEY:
      TILLHOOK_ALERT_URL:
      TILLHOOK_EVENTS:
      TILLHOOK_FACTS:
      TILLHOOK_FACTS_SECRET:
      TILLHOOK_FORWARD:
      TILLHOOK_HEADERS:
      TILLHOOK_LOG_FORMAT:
      TILLHOOK_LOG_LEVEL:
      TILLHOOK_METRICS_TOKEN:
      TILLHOOK_READ_TOKEN:
      TILLHOOK_SAME_APP:
      TILLHOOK_TOML:
    ports:
      - 127.0.0.1:8455:8455 # For your HTTPS proxy.
      - 127.0.0.1:8456:8456 # The dashboard and the API.
    extra_hosts:
      - host.docker.internal:host-gateway
    volumes:
      - backups:/var/lib/tillhook
    stop_grace_period: 15s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tillhook
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?use openssl rand -hex 32}
    healthcheck:
      # Over TCP, which the image's first, temporary server doesn't listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tillhook]
      interval: 2s
      retries: 30
    volumes:
      - postgres:/var/lib/postgresql/data

volumes:
  backups:
  postgres:
