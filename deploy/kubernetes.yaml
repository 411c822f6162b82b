# One training run on Ray: the learner's pod is the head, and two more pods are workers.
# It needs the Secret `smoothrl` and the ConfigMap `smoothrl-project`: see deploy/README.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: smoothrl-runs}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 50Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: smoothrl-learner}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # the learner waits for its workers, which look it up first
  selector: {app: smoothrl, role: learner}
  ports:
    - {name: ray, port: 6379}
    - {name: control, port: 8001}
---
# Neither Ray nor the run encrypts what it sends here, so only these pods may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: smoothrl}
spec:
  podSelector: {matchLabels: {app: smoothrl}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: smoothrl}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: smoothrl-learner}
spec:
  backoffLimit: 6
  podReplacementPolicy: Failed # the next pod starts only once this one has saved
  podFailurePolicy:
    rules:
      - action: Ignore # pre-emption, eviction and SIGTERM use up no retry
        onPodConditions: [{type: DisruptionTarget}]
      - action: Ignore
        onExitCodes: {operator: In, values: [130, 143]}
      - action: FailJob # bad input and a safety stop would end the same way again
        onExitCodes: {operator: In, values: [2, 3]}
  template:
    metadata:
      labels: {app: smoothrl, role: learner}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: learner
          image: smoothrl:0.1.0
          # 3 is the number of Ray nodes: this pod, and the workers' replicas.
          command: [tini, --, ray-node.sh, head, $(POD_IP), "3"]
          args:
            - smoothrl
            - train
            - --config=project/config.yaml
            - --out=runs/train
            - --auto-resume
            - async.rollout_workers=4
            - control.host=0.0.0.0
            - control.port=8001
            - control.no_tls=true
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: SMOOTHRL_TOKEN_FILE, value: /run/secrets/smoothrl/token}
            - {name: RAY_AUTH_TOKEN_PATH, value: /run/secrets/smoothrl/ray-token}
            - {name: RAY_OPTIONS, value: --num-cpus 2}
          ports:
            - {name: ray, containerPort: 6379}
            - {name: control, containerPort: 8001}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          startupProbe:
            exec: {command: [smoothrl, status, "http://127.0.0.1:8001"]}
            timeoutSeconds: 15
            periodSeconds: 15
            failureThreshold: 120
          livenessProbe:
            exec: {command: [smoothrl, status, "http://127.0.0.1:8001"]}
            timeoutSeconds: 15
            periodSeconds: 30
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: runs, mountPath: /work/runs}
            - {name: project, mountPath: /work/project, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/smoothrl, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: runs, persistentVolumeClaim: {claimName: smoothrl-runs}}
        - {name: project, configMap: {name: smoothrl-project}}
        - {name: secrets, secret: {secretName: smoothrl, defaultMode: 288}} # 0440
        - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: smoothrl-workers}
spec:
  replicas: 2
  selector:
    matchLabels: {app: smoothrl, role: worker}
  template:
    metadata:
      labels: {app: smoothrl, role: worker}
    spec:
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: smoothrl:0.1.0
          command: [tini, --, ray-node.sh, worker, smoothrl-learner]
          env:
            - {name: RAY_AUTH_TOKEN_PATH, value: /run/secrets/smoothrl/ray-token}
            - {name: RAY_OPTIONS, value: --num-cpus 2 --node-manager-port 6380}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          # A node ends with its head. Its restart joins the next one.
          startupProbe:
            tcpSocket: {port: 6380}
            periodSeconds: 15
            failureThreshold: 120
          livenessProbe:
            tcpSocket: {port: 6380}
            periodSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: project, mountPath: /work/project, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/smoothrl, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: project, configMap: {name: smoothrl-project}}
        - name: secrets
          secret:
            secretName: smoothrl
            defaultMode: 288
            items: [{key: ray-token, path: ray-token}]
        - {name: shm, emptyDir: {medium: Memory}}
