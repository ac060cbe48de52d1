"""Notifications through Apprise, for machines without Prometheus."""
