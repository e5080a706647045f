# Values for Apache Airflow's official chart. docs/deploying.md has the commands.
airflowVersion: "3.3.2"
images:
  airflow:
    repository: registry.example.com/kernelwatch-airflow
    tag: "0.2.0"

# A deferred check takes no worker, so the scheduler can run the tasks itself.
executor: LocalExecutor
allowPodLaunching: false # rbac.yaml grants less than the chart's own role.
triggerer:
  enabled: true

volumes:
  - name: kernelwatch-settings
    configMap:
      name: kernelwatch-settings
volumeMounts:
  - name: kernelwatch-settings
    mountPath: /etc/kernelwatch
    readOnly: true

env:
  - name: AIRFLOW_CONN_KUBERNETES_DEFAULT
    value: '{"conn_type": "kubernetes", "extra": {"in_cluster": true}}'
secret:
  - envName: AIRFLOW_CONN_KERNELWATCH_STORE
    secretName: kernelwatch-store-connection
    secretKey: connection
