# A store for a cluster that has none: one PostgreSQL server on a volume of its own. Create its password first:
#   kubectl create secret generic db --from-literal password=... -n NAMESPACE
# Then give pods: --store postgresql://mlmd@db/metadata --store-password-secret db/password
apiVersion: v1
kind: Service
metadata:
  name: db
spec:
  selector: {app: db}
  ports: [{port: 5432}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: db
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: db
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db, sidecar.istio.io/inject: "false"}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:15
          command:
            - sh
            - -ec
            - |
              if [ ! -d "$PGDATA" ]; then
                rm -rf /data/new
                initdb --username mlmd --pwfile /secret/password --auth scram-sha-256 --encoding UTF8 /data/new
                echo "host all all all scram-sha-256" >> /data/new/pg_hba.conf
                mv /data/new "$PGDATA"
              fi
              chmod 700 "$PGDATA"
              exec postgres -h 0.0.0.0 -k /tmp -c max_connections=200
          env: [{name: PGDATA, value: /data/postgres}]
          readinessProbe: {tcpSocket: {port: 5432}, periodSeconds: 2}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}, {name: secret, mountPath: /secret}]
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: db}}
        - {name: secret, secret: {secretName: db}}
