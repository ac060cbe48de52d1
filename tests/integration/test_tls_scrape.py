"""A real Prometheus scrapes over TLS, with a client certificate and a password."""

from tests.support.programs import wait_for
from tests.support.prometheus import prometheus, scraping
from tests.support.web import MUTUAL_TLS, Authority, configure, hashed, serving


def test_only_the_job_with_both_certificate_and_password_gets_in(tmp_path):
    authority = Authority(tmp_path)
    authority.issue("client", "prometheus.example.org")
    tls = {**MUTUAL_TLS, "client_allowed_sans": ["prometheus.example.org"]}
    web = configure(tmp_path, tls_server_config=tls, basic_auth_users={"prom": hashed("sesame")})
    trust = {"ca_file": str(tmp_path / "ca.crt")}
    certificate = {
        "cert_file": str(tmp_path / "client.crt"),
        "key_file": str(tmp_path / "client.key"),
    }
    right = {
        "scheme": "https",
        "tls_config": trust | certificate,
        "basic_auth": {"username": "prom", "password": "sesame"},
    }
    jobs = {
        "right": right,
        "no_certificate": right | {"tls_config": trust},
        "no_password": right | {"basic_auth": None},
        "no_tls": right | {"scheme": "http"},
    }
    with serving(config=web) as site:
        configs = [
            scraping(f"127.0.0.1:{site.port}", job=job, rules=(), **settings)
            for job, settings in jobs.items()
        ]
        config = configs[0] | {"scrape_configs": [each["scrape_configs"][0] for each in configs]}
        with prometheus(tmp_path, config) as server:
            wait_for(lambda: len(server.query("count_over_time(up[5m]) >= 3")) == len(jobs), 60)
            scraped = wait_for(lambda: server.query("max_over_time(gpuvitals_nvml_up[5m])"))
            targets = server.api("targets")["activeTargets"]
    assert [series["metric"]["job"] for series in scraped] == ["right"]
    errors = {target["labels"]["job"]: target["lastError"] for target in targets}
    assert "401" in errors["no_password"]
    assert "400" in errors["no_tls"]
