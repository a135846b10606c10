"""Kubernetes, apart from Katib: how pods are secured, and why they are stuck."""
