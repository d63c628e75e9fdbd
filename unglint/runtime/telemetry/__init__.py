"""Metrics, trends and drift alarms."""
