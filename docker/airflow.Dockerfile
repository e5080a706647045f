# Airflow with kernelwatch's provider and DAGs, and no torch. Build it from the repository's root.
ARG BASE_IMAGE=apache/airflow:3.3.2
FROM ${BASE_IMAGE}

# Naming the installed Airflow keeps pip from replacing it.
RUN --mount=type=bind,target=/project \
    pip install --no-cache-dir "apache-airflow==${AIRFLOW_VERSION}" "/project[airflow,slack]"
COPY dags/ ${AIRFLOW_HOME}/dags/
ENV KERNELWATCH_SETTINGS=/etc/kernelwatch/kernelwatch.toml
