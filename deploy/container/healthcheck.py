"""The image's health check. /-/healthy answers in plain HTTP whatever TLS or passwords are set."""

import os
import sys
from http.client import HTTPConnection, HTTPException

from gpuvitals.outputs.web.address import split

host, port = split(os.environ["GPUVITALS_WEB_LISTEN_ADDRESS"])
daemon = HTTPConnection("127.0.0.1" if host in ("", "0.0.0.0", "::") else host, port, timeout=8)
try:
    daemon.request("GET", "/-/healthy")
    response = daemon.getresponse()
    print(response.read().decode().strip())
except (OSError, HTTPException) as error:
    sys.exit(f"no answer on port {port}, which GPUVITALS_WEB_LISTEN_ADDRESS names: {error}")
sys.exit(response.status != 200)
