# A cluster for the Dask operator, and a job that trains on it. See README.md for its two secrets.
# Members prove themselves by mutual TLS, and every HTTP port is on its pod's loopback.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: daskforest
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      volumes: &volumes
        - name: tls
          secret: {secretName: daskforest-tls, defaultMode: 0440}
      containers:
        - name: scheduler
          image: daskforest:0.2.0
          args:
            - dask
            - scheduler
            - --protocol=tls
            - --port=8786
            - --dashboard-address=127.0.0.1:8787
            - --tls-ca-file=/tls/ca.pem
            - --tls-cert=/tls/cert.pem
            - --tls-key=/tls/key.pem
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: daskforest
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      volumes: *volumes
      containers:
        - name: worker
          image: daskforest:0.2.0
          args:
            - dask
            - worker
            - tls://daskforest-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --nworkers=1
            - --nthreads=4
            - --memory-limit=16GiB
            - --dashboard-address=127.0.0.1:0
            - --tls-ca-file=/tls/ca.pem
            - --tls-cert=/tls/cert.pem
            - --tls-key=/tls/key.pem
          envFrom:
            - secretRef: {name: daskforest-storage}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi}
          securityContext: *confined
          volumeMounts: *mounts
---
apiVersion: batch/v1
kind: Job
metadata:
  name: daskforest-train
spec:
  backoffLimit: 6  # each attempt resumes from the checkpoint
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      volumes:
        - name: tls
          secret: {secretName: daskforest-tls, defaultMode: 0440}
      containers:
        - name: train
          image: daskforest:0.2.0
          args:
            - daskforest
            - train
            - $(STORE)/flights.parquet
            - --target=arr_delay
            - --model=$(STORE)/flights.dforest
            - --checkpoint=$(STORE)/checkpoint
            - --scheduler=tls://daskforest-scheduler:8786
            - --tls-ca-file=/tls/ca.pem
            - --tls-cert=/tls/cert.pem
            - --tls-key=/tls/key.pem
          envFrom:
            - secretRef: {name: daskforest-storage}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
