"""One Apprise URL. Any part of it may be a secret, so none but its scheme is ever shown."""

import logging
import re

from gpuvitals.model.errors import UserError
from gpuvitals.outputs.notify.incidents import News

_SCHEME = re.compile(r"[a-z0-9]{1,20}://", re.IGNORECASE)
# Each of these logs URLs, headers or the service's reply.
_LOUD = ("apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib")


def _silence_libraries() -> None:
    for name in _LOUD:
        logger = logging.getLogger(name)
        logger.propagate = False
        logger.handlers = [logging.NullHandler()]


class Destination:
    """Where notifications go."""

    def __init__(self, url: str, number: int) -> None:
        url = url.strip()
        scheme = _SCHEME.match(url)
        self.name = f"URL {number} ({scheme[0]}...)" if scheme else f"URL {number}"
        _silence_libraries()
        try:
            import apprise
        except ImportError as error:
            raise UserError(
                "--notify.url needs Apprise: install gpuvitals with its extra, "
                "as in pip install '.[apprise]'"
            ) from error
        self._apprise = apprise.Apprise(
            asset=apprise.AppriseAsset(async_mode=False, secure_logging=True)
        )
        service = apprise.Apprise.instantiate(url, asset=self._apprise.asset)
        if service is None or not self._apprise.add(service):
            raise UserError(
                f"--notify.url: Apprise cannot use {self.name}: it does not know the service, "
                "a part is missing, or the service needs a package that is not installed"
            )

    def send(self, machine: str, news: News) -> str:
        """Deliver `news`. The result is why that failed, or empty."""
        sent = self._apprise.notify(
            title=f"{machine}: {news.title}",
            body=news.body,
            notify_type=news.severity,
            body_format="text",
        )
        return "" if sent else "the service refused it or cannot be reached"
