from xml.etree import ElementTree

from gpuvitals.cli.app_config import app_configs, gpu_usage


def app(name, fit, known=True, kind="boinc", project="einstein"):
    return {
        "kind": kind,
        "project": project,
        "app": name,
        "app_name_known": known,
        "tasks_fit": fit,
    }


def test_the_share_gives_exactly_that_many_tasks():
    assert [gpu_usage(tasks) for tasks in (1, 2, 3, 4)] == ["1.0", "0.5", "0.33", "0.25"]
    for tasks in range(1, 400):
        assert tasks * float(gpu_usage(tasks)) <= 1 < (tasks + 1) * float(gpu_usage(tasks))


def test_the_advice_is_for_the_smallest_card_that_fits_and_for_named_apps_only():
    configs = app_configs(
        [
            *(app("a<&>", fit) for fit in (4, 2, 0, None)),
            app("b", 1),
            app("program", 3, known=False),
            app("13824", 3, kind="folding"),
            app("too large", 0, project="other"),
        ]
    )
    assert list(configs) == ["einstein"]
    paths = ("name", "gpu_versions/gpu_usage", "gpu_versions/cpu_usage")
    found = [list(map(a.findtext, paths)) for a in ElementTree.fromstring(configs["einstein"])]
    assert found == [["a<&>", "0.5", "1.0"], ["b", "1.0", "1.0"]]
