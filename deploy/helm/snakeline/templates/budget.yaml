{{- if gt (int (include "snakeline.replicas" .)) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "snakeline.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "snakeline.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "snakeline.selector" . | nindent 6 }}
{{- end }}
