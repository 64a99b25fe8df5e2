{{- if not .Values.adminTokenSecret }}
{{- $name := include "snakeline.tokenSecret" . }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "snakeline.labels" . | nindent 4 }}
data:
  # An upgrade keeps the token that the running pod has.
  token: {{ if $existing }}{{ $existing.data.token }}{{ else }}{{ randAlphaNum 40 | b64enc }}{{ end }}
{{- end }}
