apiVersion: v2
name: homeward
description: One region of Homeward, a multi-region order service in which a retried command runs once
type: application
version: 0.2.0
appVersion: 0.2.0
# For the sleep before a router stops.
kubeVersion: ">=1.30.0-0"
