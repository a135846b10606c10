# For whoever runs `submit` and `promote --image`. Bind it with:
#   kubectl create rolebinding kubeflow-adapter --role kubeflow-adapter --user USER -n NAMESPACE
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubeflow-adapter
  namespace: NAMESPACE
rules:
  - apiGroups: [kubeflow.org]
    resources: [experiments]
    verbs: [create, get, list, watch]
  - apiGroups: [kubeflow.org]
    resources: [trials]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get]
---
# For trials of the kind kfp under multi-user KFP: --service-account kubeflow-adapter-trial.
# A trial of the kind job needs no permission.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubeflow-adapter-trial
  namespace: NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubeflow-adapter-trial
  namespace: NAMESPACE
rules:
  - apiGroups: [pipelines.kubeflow.org]
    resources: [experiments, runs]
    verbs: [create, get, list, retry, terminate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubeflow-adapter-trial
  namespace: NAMESPACE
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubeflow-adapter-trial}
subjects:
  - {kind: ServiceAccount, name: kubeflow-adapter-trial, namespace: NAMESPACE}
