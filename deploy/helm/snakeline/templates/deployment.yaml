apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "snakeline.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "snakeline.labels" . | nindent 4 }}
spec:
  # Each replica would count the workers' slots by itself, and so fill them again.
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "snakeline.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "snakeline.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "snakeline.name" . }}
      # They would set SNAKELINE_* variables, which snakeline reads as settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds .Values.drainSeconds 5 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: snakeline
          image: "{{ required "set image.repository to an image built from deploy/Dockerfile" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - proxy
            - --listen=0.0.0.0:8080
            - --admin=0.0.0.0:8081
            - --drain-timeout={{ .Values.drainSeconds }}s
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
            - {{ include "snakeline.workers" . | quote }}
          env:
            - name: SNAKELINE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "snakeline.tokenSecret" . }}, key: token}
            # For `kubectl exec … -- snakeline status`.
            - {name: SNAKELINE_ADMIN_URL, value: "http://127.0.0.1:8081"}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: callers, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ .Values.preStopSeconds | quote }}]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: spill, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: spill
          emptyDir: {sizeLimit: {{ .Values.spillSize }}}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
