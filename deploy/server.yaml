# A server in the cluster, with its state on a volume. It needs rbac.yaml. Replace
# ALLOT_IMAGE and TASK_IMAGE, and see docs/reference/kubernetes.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: allot
  namespace: allot-system
data:
  server.yaml: |
    listen: 0.0.0.0:7420
    log_budget: 12Gi
    pools:
      - name: shared
        engine: kubernetes
        worker: {cpus: 8, memory: 32Gi, gpu: 2}
        max_workers: 4
        run_as: worker
        submitters: ["*"]
        server_url: https://allot.allot-system.svc:7420
        kubernetes:
          namespace: allot-workers
          image: TASK_IMAGE
          allot_image: ALLOT_IMAGE
---
apiVersion: v1
kind: Service
metadata:
  name: allot
  namespace: allot-system
spec:
  selector: {app.kubernetes.io/name: allot}
  ports:
    - {name: api, port: 7420}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: allot
  namespace: allot-system
spec:
  replicas: 1 # more need PostgreSQL: see docs/reference/standby.md
  serviceName: allot
  selector:
    matchLabels: {app.kubernetes.io/name: allot}
  template:
    metadata:
      labels: {app.kubernetes.io/name: allot}
    spec:
      serviceAccountName: allot
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: ALLOT_IMAGE
          args: [server, --config, /etc/allot/server.yaml]
          env:
            - {name: ALLOT_HOME, value: /data/allot} # the volume's own folder is root's
          ports:
            - {name: api, containerPort: 7420}
          startupProbe: # a large database takes a while to check
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe: # patient, since the server outlasts a lost database by itself
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 30
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: config, mountPath: /etc/allot, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: allot}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
