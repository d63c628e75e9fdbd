"""The operator's web pages and the monitoring endpoints."""
