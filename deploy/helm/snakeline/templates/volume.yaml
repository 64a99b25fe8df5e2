{{- if and (include "snakeline.hasJobsVolume" .) (not .Values.jobs.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "snakeline.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "snakeline.labels" . | nindent 4 }}
  annotations:
    # Uninstalling must not delete jobs.
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.jobs.accessMode }}]
  {{- with .Values.jobs.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.jobs.size }}}
{{- end }}
