apiVersion: v2
name: snakeline
description: One queue in front of the pods of a model server
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
