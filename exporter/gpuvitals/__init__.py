"""A Prometheus exporter and monitoring daemon for NVIDIA cards."""

__version__ = "0.1.0"
