# For whoever sweeps, asks and promotes. `provision --user USER` binds it, and so does:
#   kubectl create rolebinding kubeflow-adapter --role kubeflow-adapter --user USER -n NAMESPACE
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubeflow-adapter
  namespace: NAMESPACE
rules:
  - apiGroups: [kubeflow.org]
    resources: [experiments]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [kubeflow.org]
    resources: [trials]
    verbs: [get, list, watch]
  # Under Katib, `stop` marks a Trial as killed, or suspends the trials' Jobs.
  - apiGroups: [kubeflow.org]
    resources: [trials/status]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeflow-adapter]
    verbs: [get]
  # To check a sweep before it starts, and to say what it is stuck on.
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, serviceaccounts, services, pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events, limitranges, resourcequotas]
    verbs: [list]
  # To reach the store.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [create, get]
  # With `delete` and `patch`, a pod that is stuck on a dead node is given up.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
# Under multi-user KFP, for the trials of a plain KFP pipeline, and for TFX trials of the kind kfp:
# --service-account kubeflow-adapter-trial. Other trials need no permission.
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
  # Tasks run as KFP's own account. But a manifest of format 1 gives them this one, and they need the rest.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kfp-launcher]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mlpipeline-minio-artifact]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubeflow-adapter-trial
  namespace: NAMESPACE
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubeflow-adapter-trial}
subjects:
  - {kind: ServiceAccount, name: kubeflow-adapter-trial, namespace: NAMESPACE}
---
# For the Job that runs a sweep's loop, under --scheduler kubernetes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubeflow-adapter-sweep
  namespace: NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubeflow-adapter-sweep
  namespace: NAMESPACE
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  # To say what a trial is stuck on, and to give up a pod that is stuck on a dead node.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubeflow-adapter-sweep
  namespace: NAMESPACE
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubeflow-adapter-sweep}
subjects:
  - {kind: ServiceAccount, name: kubeflow-adapter-sweep, namespace: NAMESPACE}
