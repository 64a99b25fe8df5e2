apiVersion: v1
kind: Service
metadata:
  name: {{ include "snakeline.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "snakeline.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "snakeline.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.httpPort }}, targetPort: callers}
    - {name: grpc, port: {{ .Values.service.grpcPort }}, targetPort: callers}
