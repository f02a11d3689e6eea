# The database and the worker of docs/start/tutorial.md. Both ports are published only on this machine.
services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_PASSWORD: secret
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1]
      interval: 2s

  ferrule:
    build: ../..
    image: ferrule:0.2.0
    read_only: true
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      CONNECT_REST_ALLOW_UNAUTHENTICATED: "true"
      CONNECT_CONFIG_PROVIDERS: env
      CONNECT_CONFIG_PROVIDERS_ENV_CLASS: org.apache.kafka.common.config.provider.EnvVarConfigProvider
      CONNECT_CONFIG_PROVIDERS_ENV_PARAM_ALLOWLIST_PATTERN: PG.*
      PGHOST: postgres
      PGPORT: "5432"
      PGUSER: postgres
      PGPASSWORD: secret
    ports: ["127.0.0.1:8083:8083"]
    volumes: [ferrule:/var/lib/ferrule]
    healthcheck:
      test: [CMD, ferrule, ready]
      interval: 2s

volumes:
  ferrule:
