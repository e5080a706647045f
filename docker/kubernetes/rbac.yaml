# All that Airflow needs to run checks: pods and their events, in one namespace.
# It cannot read Secrets or exec into a pod, though the pods that it makes can mount this namespace's Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: kernelwatch
---
# For an Airflow outside this cluster, which logs in with a token of this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kernelwatch-launcher
  namespace: kernelwatch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kernelwatch-launcher
  namespace: kernelwatch
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kernelwatch-launcher
  namespace: kernelwatch
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kernelwatch-launcher
subjects:
  - {kind: ServiceAccount, name: kernelwatch-launcher, namespace: kernelwatch}
  # The official chart's accounts, for a release named airflow in the namespace airflow.
  - {kind: ServiceAccount, name: airflow-scheduler, namespace: airflow}
  - {kind: ServiceAccount, name: airflow-triggerer, namespace: airflow}
