"""Views of a snapshot: metrics, JSON, the page and notifications."""
