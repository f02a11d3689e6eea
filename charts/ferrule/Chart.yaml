apiVersion: v2
name: ferrule
description: A Kafka Connect worker whose connectors are sandboxed WebAssembly components
type: application
version: 0.2.0
appVersion: 0.2.0
