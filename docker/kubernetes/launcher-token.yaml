# A token for an Airflow outside this cluster. Kubernetes fills it in, and it lasts until this Secret is deleted.
# It is apart from rbac.yaml because an Airflow inside the cluster needs none.
apiVersion: v1
kind: Secret
metadata:
  name: kernelwatch-launcher-token
  namespace: kernelwatch
  annotations:
    kubernetes.io/service-account.name: kernelwatch-launcher
type: kubernetes.io/service-account-token
