# The store: one MariaDB server on a volume of its own. The base install has a driver for it, and so has ML Metadata.
apiVersion: v1
kind: Service
metadata:
  name: kubeflow-adapter-db
spec:
  selector: {app: kubeflow-adapter-db}
  ports: [{name: mysql, port: 3306}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubeflow-adapter-db
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: kubeflow-adapter-db}}
  template:
    metadata:
      labels: {app: kubeflow-adapter-db, sidecar.istio.io/inject: "false"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mariadb
          image: mariadb:11.4
          # A data folder appears whole or not at all, and is never made again. The password is the Secret's at each start.
          command:
            - sh
            - -ec
            - |
              PATH="$PATH:/usr/sbin"
              if [ ! -d /data/mariadb ]; then
                rm -rf /data/new
                mariadb-install-db --no-defaults --datadir=/data/new --skip-test-db --skip-name-resolve >/dev/null
                mv /data/new /data/mariadb
              fi
              cat > /tmp/start.sql <<END
              CREATE DATABASE IF NOT EXISTS metadata CHARACTER SET utf8mb4;
              CREATE OR REPLACE USER mlmd IDENTIFIED BY '$(cat /secret/password)';
              GRANT ALL ON metadata.* TO mlmd;
              END
              exec mariadbd --no-defaults --datadir=/data/mariadb --socket=/tmp/mariadb.sock --init-file=/tmp/start.sql \
                --skip-name-resolve --max-connections=500 --max-allowed-packet=64M --log-warnings=1
          readinessProbe: {tcpSocket: {port: 3306}, periodSeconds: 2}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}, {name: secret, mountPath: /secret}]
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: kubeflow-adapter-db}}
        - {name: secret, secret: {secretName: kubeflow-adapter-db}}
