# Airflow, Postgres and an S3 server on one host, sending checks to a cluster elsewhere.
# docs/deploying.md says what goes into docker/.env.
name: kernelwatch

x-airflow: &airflow
  image: kernelwatch-airflow
  build: {context: .., dockerfile: docker/airflow.Dockerfile}
  environment:
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?}
    AIRFLOW__API__SECRET_KEY: ${JWT_SECRET:?}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?}@postgres/airflow
    AIRFLOW_CONN_KUBERNETES_DEFAULT: '{"conn_type": "kubernetes", "extra": {"kube_config_path": "/etc/kubeconfig"}}'
    AIRFLOW_CONN_KERNELWATCH_STORE: >-
      {"conn_type": "aws", "login": "${S3_USER:-kernelwatch}", "password": "${S3_PASSWORD:?}",
      "extra": {"endpoint_url": "http://s3:9000"}}
  volumes:
    - ${SETTINGS_FILE:?}:/etc/kernelwatch/kernelwatch.toml:ro
    - ${LAUNCHER_KUBECONFIG:?}:/etc/kubeconfig:ro
    - logs:/opt/airflow/logs
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck: {test: [CMD, pg_isready, -U, airflow], interval: 5s, retries: 20}
    restart: unless-stopped
  s3:
    # No older: in 4.16, several racing conditional writes could all win.
    image: ${S3_IMAGE:-chrislusf/seaweedfs:4.18}
    entrypoint: [sh, /s3.sh]
    working_dir: /data
    environment:
      AWS_ACCESS_KEY_ID: ${S3_USER:-kernelwatch}
      AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?}
    # Pods must reach this address.
    ports: ["${S3_ADDRESS:-127.0.0.1}:9000:9000"]
    volumes: [s3:/data, ./s3.sh:/s3.sh:ro]
    stop_grace_period: 1m  # SeaweedFS can take 30 seconds to stop.
    restart: unless-stopped
  migrate:
    <<: *airflow
    command: [bash, -c, airflow db migrate && airflow pools set kernelwatch_gpu 2 GPUs --include-deferred]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
  api-server: {<<: *airflow, command: api-server, ports: ["127.0.0.1:8080:8080"]}
  scheduler: {<<: *airflow, command: scheduler}
  dag-processor: {<<: *airflow, command: dag-processor}
  triggerer: {<<: *airflow, command: triggerer}

volumes: {postgres: {}, s3: {}, logs: {}}
