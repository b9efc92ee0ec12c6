# All that a Kubernetes pool needs. Whoever may create pods in a namespace can read its
# Secrets through them, so the workers have a namespace apart from the server's.
apiVersion: v1
kind: Namespace
metadata:
  name: allot-system
---
apiVersion: v1
kind: Namespace
metadata:
  name: allot-workers
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: allot
  namespace: allot-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: allot
  namespace: allot-workers
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, list, watch]
  # Each worker's token. Kubernetes removes it with the pod that owns it.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: allot
  namespace: allot-workers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: allot}
subjects:
  - {kind: ServiceAccount, name: allot, namespace: allot-system}
