"""What must hold whatever the driver, the disk or the clock does."""

from tests.support.daemon import Scrape


def still_serves(daemon, machine):
    """Scrapes answer within a second, probes pass, and events are counted."""

    def count():
        status, text = daemon.request("/metrics", timeout=1)
        assert status == 200
        return Scrape(text).value("kernel_events_total", kind="xid")

    before = count()
    machine.log(machine.xid_line(0, 13, 10))
    daemon.wait(lambda _: count() == before + 1)
    assert daemon.request("/-/healthy")[0] == daemon.request("/-/ready")[0] == 200


def has_no_readings(scrape, **labels):
    names = "memory_used_bytes", "temperature_celsius", "process_memory_bytes", "task_memory_bytes"
    return not any(scrape.all(name, **labels) for name in names)
