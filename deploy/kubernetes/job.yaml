# One fit on the cluster of cluster.yaml, in the same namespace. A retry resumes from the work directory.
apiVersion: batch/v1
kind: Job
metadata:
  name: scalegk-fit
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {app.kubernetes.io/name: scalegk-client}  # the network policy admits this label
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      initContainers:
        - name: wait-for-workers
          image: scalegk:local
          args: [python, /opt/scalegk/wait_for_workers.py, "tcp://scalegk-scheduler:8786", "2"]
          securityContext: {allowPrivilegeEscalation: false}
      containers:
        - name: scalegk
          image: scalegk:local
          args:
            - scalegk
            - fit
            - /work/cohort.bed
            - --pheno=/work/traits.csv
            - --trait=yield
            - --scheduler=tcp://scalegk-scheduler:8786
            - --work-dir=/work/tiles
            - --out=/work/fit
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: work, mountPath: /work}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: scalegk}
