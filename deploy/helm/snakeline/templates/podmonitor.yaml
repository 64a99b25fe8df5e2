{{- if and .Values.podMonitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "snakeline.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "snakeline.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "snakeline.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      path: /metrics
      authorization:
        credentials: {name: {{ include "snakeline.tokenSecret" . }}, key: token}
{{- end }}
