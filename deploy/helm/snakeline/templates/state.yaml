{{- if (.Values.state).url }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "snakeline.stateSecret" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "snakeline.labels" . | nindent 4 }}
data:
  url: {{ .Values.state.url | b64enc }}
{{- end }}
