# A cluster for the Dask operator. A Dask port runs any code sent to it, and the policy is all that keeps other
# pods out, so it comes first. It has no effect unless the network plugin enforces NetworkPolicy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: scalegk
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: scalegk}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: scalegk}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: scalegk-client}
    - from:  # the operator asks the scheduler which workers to retire
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - {protocol: TCP, port: 8786}
        - {protocol: TCP, port: 8787}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: scalegk
spec:
  accessModes: [ReadWriteMany]  # inputs, tiles and results, at the same path in every pod
  resources:
    requests: {storage: 100Gi}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: scalegk
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: scheduler
          image: scalegk:local
          args: [dask, scheduler, --port=8786, --no-dashboard, "--dashboard-address=:8787"]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: scalegk, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 2  # job.yaml waits for as many
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: worker
          image: scalegk:local
          args:  # the operator sets DASK_SCHEDULER_ADDRESS and DASK_WORKER_NAME
            - dask
            - worker
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=4
            - --memory-limit=8GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: work, mountPath: /work}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: scalegk}
